"""Identifiers that look alike and mean different things. Distinct types keep them from being mixed up."""

from typing import NewType

# A hash of a manifest's content, without podpatch's uid and annotations.
ContentHash = NewType("ContentHash", str)
# A hash of the pod's name, its image and the patches. It is the same on every node, so the ledger uses it.
ChangeKey = NewType("ChangeKey", str)
# A hash of a content hash and its health checks: what one attempt on this node verifies.
CandidateKey = NewType("CandidateKey", str)
# A pod's metadata.uid, whether podpatch set it or the kubelet derived it.
Uid = NewType("Uid", str)

NO_CHANGE = ChangeKey("")  # of a manifest that has no patches
