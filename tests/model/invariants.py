"""The six invariants of docs/design.md. Each check yields a sentence for each violation, which opens with its number.

They judge by `world.truth` and by what the nodes run, and take the ledger's word for nothing that it is to prove.
"""

from collections import Counter

from msgspec.structs import replace

from podpatch.core.cluster_view import Switch
from podpatch.core.digest import NO_PATCHES
from podpatch.core.fleet import status
from podpatch.core.fleet.node_status import AgentPod, DaemonSetStatus, ObservedNode
from podpatch.core.fleet.rollout import RolloutView
from podpatch.core.rollout.assignment import fleet_stops
from podpatch.core.rollout.ledger import Ledger, Phase
from podpatch.core.rollout.orders import Rollback
from podpatch.core.rollout.phases import with_orders
from podpatch.core.rollout.reports import Progress
from podpatch.core.rollout.stops import Stops
from tests.model import nodes
from tests.model.world import NOW, orders_of

MOST_FAILURES = 2


def of_event(before, after):
    earlier = {node.name: node for node in before.nodes}
    for node in after.nodes:
        was = earlier.get(node.name, node)
        if node.attempt and not was.attempt:
            yield from _of_start(after, was, node)
        elif node.running != was.running and node.running in after.truth.rolled_back and not _is_behind(node):
            yield f"2: {node.name} has returned to {node.running}, which was rolled back"
    if len(after.lease.commands) > len(before.lease.commands):
        yield from _of_repeated_rollback(before, after)


def _is_behind(node):
    """It can't know of the last commands. It starts nothing in a wave before it has read the Lease again."""
    return node.away or node.stale_lease


def _of_start(world, was, node):
    truth, digest = world.truth, node.attempt.digest
    if _is_behind(node) and not node.attempt.in_wave:
        return
    if digest in truth.halted | truth.rolled_back:
        yield f"1: {node.name} moves to {digest}, which was halted or rolled back"
    is_known_good = digest in (NO_PATCHES, *truth.chosen) or (digest, node.stage) in truth.completed
    if digest != (node.stale_daemonset or world.daemonset).desired and not is_known_good:
        yield f"2: {node.name} goes back to {digest}, which has not completed its stage"
    stops = node.stops.and_also(truth.stops)
    if not node.attempt.in_wave and not (was.booting and is_known_good) and not node.stops.reverts:
        yield f"3: {node.name} starts {digest} outside a wave"
    is_leaving = was.running in truth.rolled_back or (was.new and is_known_good)
    if stops.switch is Switch.PAUSE or (digest != NO_PATCHES if stops.reverts else stops.freeze and not is_leaving):
        yield f"4: {node.name} starts {digest} although it is stopped"


def _of_repeated_rollback(before, after):
    order = after.lease.commands[-1]
    if not isinstance(order, Rollback) or order.to or order.digest not in before.truth.rolled_back:
        return
    for was, node in zip(before.nodes, after.nodes, strict=True):
        if (
            not _is_behind(node)
            and not node.new
            and _plan(before, was).assigned.target != _plan(after, node).assigned.target
        ):
            yield f"2: a second rollback gives {node.name} another target"


def of_state(world):
    yield from _bounded_harm(world)
    yield from _stops_last(world)
    yield from _true_reports(world)


def _bounded_harm(world):
    """A node that has stopped answering is not counted: it would otherwise hold the others hostage."""
    truth = world.truth
    changing = [node for node in world.nodes if node.attempt and node.away in ("", "rebooting")]
    if len(changing) > 1:
        tried = Counter((node.attempt.digest, node.stage) for node in changing if node.attempt.digest != NO_PATCHES)
        for (digest, stage), count in tried.items():
            if count > 1 and (digest, stage) not in truth.passed | truth.completed:
                yield f"3: {count} nodes of stage {stage} try {digest} at once, and none has passed it"
        if (count := sum(node.attempt.in_wave for node in changing)) > world.daemonset.strategy.budget(3):
            yield f"3: {count} nodes are in mid-change"
    for digest, stage in truth.failures:
        if truth.failures.count((digest, stage)) > MOST_FAILURES:
            yield f"3: more than {MOST_FAILURES} nodes of stage {stage} have failed {digest}"


def _stops_last(world):
    """While agents restore a ledger, `_of_start` alone judges: one that was away may not have heard of a stop yet."""
    wanted = world.truth.stops
    if wanted == Stops() or any(node.remembered for node in world.nodes):
        return
    for node in world.nodes:
        situation = nodes.seen_by(node, world.lease, world.daemonset)
        if not _is_behind(node) and situation.stored:
            stops = fleet_stops(situation.ledger, situation.orders)
            if stops.and_also(wanted) != stops:
                yield f"4: {node.name} knows of no {'freeze' if wanted.freeze and not stops.freeze else 'pause'}"


def _true_reports(world):
    desired, truth = world.daemonset.desired, world.truth
    # `status` is slow, so it is asked only where some node has a success to report and none is busy.
    is_quiet = not any(node.attempt or node.request for node in world.nodes)
    has_success = any(node.report.progress is Progress.DONE for node in world.nodes)
    is_wrong = desired in truth.halted | truth.rolled_back or any(node.running != desired for node in world.nodes)
    if is_quiet and has_success and is_wrong and _status(world).ok:
        yield f"6: `status` exits 0, but {desired} is halted or some node does not run it"
    passed = {digest for digest, _ in world.truth.passed}
    for rollout in world.lease.ledger.rollouts if world.lease.ledger else ():
        if rollout.phase is Phase.COMPLETE and rollout.digest not in passed:
            yield f"6: {rollout.digest} is Complete, but has passed on no node"
        for stage in rollout.completed:
            if (rollout.digest, stage) not in world.truth.passed:
                yield f"6: {rollout.digest} has completed stage {stage}, but has passed on none of its nodes"


def _status(world):
    orders = orders_of(world.lease, world.daemonset)
    view = RolloutView(ledger=with_orders(world.lease.ledger or Ledger(), orders), orders=orders, revisions=(), now=NOW)
    return status.fleet_status(DaemonSetStatus(), view, [_observed(world, node) for node in world.nodes])


def _observed(world, node):
    observed = ObservedNode(name=node.name, stage=node.stage, stops=node.stops, reachable=node.report.reachable)
    if node.away:
        return observed
    annotation = nodes.annotation_of(node, nodes.seen_by(node, world.lease, world.daemonset), _plan(world, node))
    return replace(observed, annotation=annotation, agent=AgentPod(pod="podpatch", ready=True))


def of_end(world):
    """For a state in which nothing more happens by itself."""
    able = [node for node in world.nodes if not node.away and not node.broken]
    if not able:
        return
    ledger, desired, truth = world.lease.ledger, world.daemonset.desired, world.truth
    stops = {node.name: _plan(world, node).assigned.stops for node in world.nodes if not node.away}
    for node in able:
        if node.running in truth.rolled_back and stops[node.name].switch is not Switch.PAUSE:
            yield f"1: {node.name} stays on {node.running}, which was rolled back"
        if node.running != NO_PATCHES and stops[node.name].reverts:
            yield f"5: {node.name} never reverts"
    if ledger is None or ledger.current.digest != desired or ledger.open_waves:
        yield "5: the ledger never comes to rest"
        return
    rollout = ledger.current
    free = [node for node in able if stops[node.name] == Stops()]
    behind = [node for node in free if node.running != desired and not node.has_failed(desired)]
    if rollout.phase is Phase.COMPLETE and behind:
        yield f"5: {behind[0].name} never gets {desired}, which is Complete"
    # The operator holds a stage back by stopping those of its nodes that could take the patches.
    is_held = any(stops.get(node.name, node.stops) != Stops() for node in world.nodes if node.stage == rollout.stage)
    is_held = is_held and not any(node.stage <= rollout.stage for node in behind)
    if rollout.is_under_way and free and not is_held:
        yield f"5: {desired} stays {rollout.phase}"


def _plan(world, node):
    return nodes.plan_of(node, nodes.seen_by(node, world.lease, world.daemonset))
