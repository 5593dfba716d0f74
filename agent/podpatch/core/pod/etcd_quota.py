"""etcd's quota. A member whose database is above it raises the alarm NOSPACE, and all members then refuse every write.

The alarm is stored in the database, so it outlasts a rollback. /livez and /readyz, which kubeadm probes, ignore it.
"""

import math

from podpatch.core.pod.changes import parse
from podpatch.core.pod.checks import Check
from podpatch.core.pod.control_plane import etcd_metrics_of, etcd_setting
from podpatch.core.pod.phases import Attempt, Purpose
from podpatch.manifest.pod import Manifest
from podpatch.programs.values import parse_integer

QUOTA_FLAG = "quota-backend-bytes"
DEFAULT_QUOTA = 2 << 30

# It passes only on a member that has a leader, whatever the pod's own probes ask.
_HEALTH = "/health"
_HEALTH_DESPITE_NOSPACE = "/health?exclude=NOSPACE"


def quota_of(manifest: Manifest) -> float:
    """In bytes. Infinite if it is turned off, or if the manifest does not tell."""
    if etcd_setting(manifest, "config-file"):
        return math.inf
    quota = parse_integer(etcd_setting(manifest, QUOTA_FLAG) or "0")
    return math.inf if quota is None or quota < 0 else quota or DEFAULT_QUOTA


def etcd_check(manifest: Manifest, attempt: Attempt | None = None) -> Check:
    """What an etcd member must pass besides its pod's probe: it has a leader and no alarm. Empty for any other pod."""
    metrics = etcd_metrics_of(manifest)
    if metrics is None:
        return ()
    path = _HEALTH_DESPITE_NOSPACE if attempt and _is_not_to_blame(attempt, manifest) else _HEALTH
    return (metrics._replace(protocol="http", path=path),)


def _is_not_to_blame(attempt: Attempt, manifest: Manifest) -> bool:
    """NOSPACE stays until someone disarms it, so it must not undo the restart that cures it, or one that goes back."""
    if attempt.purpose in (Purpose.REPAIR, Purpose.ROLLBACK):
        return True
    return bool(attempt.previous) and quota_of(manifest) > quota_of(parse(attempt.previous, manifest.file))
