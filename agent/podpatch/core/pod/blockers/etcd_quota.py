"""etcd is not restarted with a quota that its database has outgrown, which would stop every write in the cluster."""

from podpatch.core.pod.blocker import Blocker
from podpatch.core.pod.etcd_quota import QUOTA_FLAG, quota_of
from podpatch.core.pod.gate import BlockerRule, Restart, RestartKind
from podpatch.core.report import State

_MIB = 1 << 20


def check(restart: Restart) -> Blocker | None:
    observed, manifest = restart.observed, restart.observed.file.manifest
    if manifest.name not in observed.etcd:
        return None
    status, quota = observed.etcd[manifest.name], quota_of(restart.candidate.manifest)
    size = status.database_bytes if status else None
    is_serving = status is not None and status.has_leader
    is_lower = quota < max(quota_of(restart.desired.last_good.manifest), quota_of(manifest) if is_serving else 0)
    # Going back to the quota that was in force does no new harm, and may be all that brings the member up again.
    if restart.kind in (RestartKind.REPAIR, RestartKind.ROLLBACK) and not (is_lower and size):
        return None
    if size is None and not is_lower:
        return None
    if status is None:
        return Blocker(State.WAITING, "reading the size of etcd's database")

    cause = f"this would restart {manifest.name} with a quota of {quota / _MIB:.0f} MiB (--{QUOTA_FLAG})"
    if size is None and not restart.config.force:
        risk = "podpatch can't read the size of its database. Above the quota, the whole cluster refuses every write"
        fix = "If the file member/snap/db in its data folder is smaller, add --force."
        return Blocker(State.REFUSED, f"{cause}, and {risk}. {fix}")
    if size is not None and size >= quota:
        harm = f"its database has {size / _MIB:.0f} MiB, so the whole cluster would refuse every write"
        fix = "Keep a larger quota in a patch or in the provider's file, or compact and defragment the database first."
        return Blocker(State.REFUSED, f"{cause}, and {harm}. {fix}")
    return None


RULE = BlockerRule(45, {RestartKind.CHANGE, RestartKind.REVERT, RestartKind.REPAIR, RestartKind.ROLLBACK}, check)
