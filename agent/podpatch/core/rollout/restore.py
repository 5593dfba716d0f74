"""Putting back what agents had stored on the Lease, if someone deletes it. Every agent has the last version."""

from msgspec.structs import replace

from podpatch.core.rollout.stage_progress import read_rollouts, write_rollouts
from podpatch.core.rollout.verdicts import ChangeStatus, read_verdicts, write_verdicts
from podpatch.core.rollout.views import LeaseView
from podpatch.names import ROLLOUTS_ANNOTATION, VERDICTS_ANNOTATION


class LeaseRestorer:
    def __init__(self) -> None:
        self._last: LeaseView | None = None
        self.pending = False  # the Lease lacks something that restored() has put back

    def restored(self, lease: LeaseView) -> LeaseView:
        """The Lease with the deleted verdicts and stages put back, so that no decision is made on an empty one."""
        last, self._last = self._last, lease
        was_pending, self.pending = self.pending, False
        if last is None or last.verdicts is None or lease.verdicts is None:
            return lease
        emptied = not lease.verdicts and VERDICTS_ANNOTATION not in lease.annotations
        retried = lease.retries and (lease.retries, lease.uid) != (last.retries, last.uid)
        if retried or not (was_pending or emptied or lease.uid != last.uid):
            return lease
        # An agent that started after the deletion may have claimed a change that had failed.
        failed = {key: it for key, it in last.verdicts.items() if it.status == ChangeStatus.FAILED}
        still_failed = {key: it for key, it in lease.verdicts.items() if it.status == ChangeStatus.FAILED}
        # Encoded and decoded again, which drops the oldest entries if the merged ones exceed the size limit.
        annotations = {
            VERDICTS_ANNOTATION: write_verdicts({**last.verdicts, **lease.verdicts, **failed, **still_failed}),
            ROLLOUTS_ANNOTATION: write_rollouts({**last.rollouts, **lease.rollouts}),
        }
        self._last = replace(lease, verdicts=read_verdicts(annotations), rollouts=read_rollouts(annotations))
        self.pending = self._last != lease
        return self._last
