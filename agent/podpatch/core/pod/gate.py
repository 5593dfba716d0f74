"""The restart gate. Before podpatch puts a candidate in force, it asks each rule here, in order.

The first rule that objects is the one that the node reports. `make generate` copies this table into the manual,
with the first line of each check's docstring.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from podpatch.core.pod.blocker import Blocker
from podpatch.core.pod.blockers import control_plane, harmful_change, old_pod, other_writer, rollout
from podpatch.core.pod.restart import Restart, RestartKind

CHANGE, IN_PLACE, REVERT = RestartKind.CHANGE, RestartKind.IN_PLACE, RestartKind.REVERT
REPAIR, ROLLBACK, NONE = RestartKind.REPAIR, RestartKind.ROLLBACK, RestartKind.NONE


class Rule(NamedTuple):
    check: Callable[[Restart], Blocker | None]
    applies_to: set[RestartKind]

    @property
    def name(self) -> str:
        """As in reports and metrics."""
        return self.check.__name__.replace("_", "-")


RULES = (
    # NONE: a paused agent does not even verify a manifest that is up to date, or set its mode.
    Rule(rollout.paused, {CHANGE, IN_PLACE, REPAIR, NONE}),
    Rule(rollout.stopping, {CHANGE, IN_PLACE, REVERT}),
    Rule(rollout.just_rebooted, {REPAIR}),
    Rule(other_writer.other_writer, {CHANGE, REPAIR}),
    Rule(rollout.halted, {CHANGE, IN_PLACE}),
    Rule(control_plane.one_way_flag, {CHANGE, IN_PLACE, REVERT}),
    Rule(control_plane.etcd_quota, {CHANGE, REVERT, REPAIR, ROLLBACK}),
    Rule(harmful_change.not_admitted, {CHANGE}),
    Rule(harmful_change.wrong_network, {CHANGE}),
    Rule(harmful_change.stays_down, {CHANGE}),
    Rule(rollout.deferred, {CHANGE, IN_PLACE}),
    Rule(rollout.api_unreachable, {CHANGE}),
    Rule(old_pod.already_unhealthy, {CHANGE, IN_PLACE}),
    Rule(control_plane.other_pod_restarting, {CHANGE, REVERT, REPAIR}),
    Rule(control_plane.etcd_member_down, {CHANGE, REVERT, REPAIR}),
    Rule(old_pod.kubelet_starting, {CHANGE, REVERT, REPAIR, ROLLBACK}),
    # From here on, a node asks for something that other nodes then wait for.
    Rule(control_plane.control_plane_lock, {CHANGE, REVERT, REPAIR}),
    Rule(rollout.not_approved, {CHANGE, IN_PLACE, REVERT}),
    Rule(old_pod.checks_not_run, {CHANGE}),
    Rule(old_pod.services_not_tried, {CHANGE}),
    Rule(control_plane.preflight, {CHANGE}),
)


def blockers_of(restart: Restart) -> Iterator[Blocker]:
    for rule in RULES:
        if restart.kind in rule.applies_to and (blocker := rule.check(restart)):
            yield blocker._replace(name=rule.name)


def first_blocker(restart: Restart) -> Blocker | None:
    return next(blockers_of(restart), None)
