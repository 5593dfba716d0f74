"""Keeps patches for etcd and the API server out of the DaemonSet."""

from collections.abc import Sequence

from podpatch.patch.document import Patch

# Restarting two of these at once can cost the cluster its quorum or its API, and a rollout can't promise one at a time.
ONE_NODE_AT_A_TIME = frozenset({"etcd", "kube-apiserver"})


def refuse_etcd_and_api_server(patches: Sequence[Patch]) -> None:
    for patch in patches:
        if patch.pod in ONE_NODE_AT_A_TIME:
            raise patch.refusal(
                f"{patch.pod} must change one node at a time, which a DaemonSet's rollout can't promise",
                "Use `podpatch apply` or `podpatch run` on each control-plane node in turn.",
                "pod",
            )
