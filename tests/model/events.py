"""Everything that can happen next. Each function yields a sentence and the world after it."""

from functools import cache

from msgspec.structs import replace

from podpatch.core.cluster_view import Switch
from podpatch.core.digest import NO_PATCHES
from podpatch.core.fleet.resume import ending
from podpatch.core.report import Outcome
from podpatch.core.rollout import coordinator
from podpatch.core.rollout.assignment import fleet_stops
from podpatch.core.rollout.ledger import Ledger, Phase
from podpatch.core.rollout.orders import Promote, Retry, Rollback
from podpatch.core.rollout.phases import with_orders
from podpatch.core.rollout.reports import Report, Reports
from podpatch.core.rollout.stops import Freeze, Pause, Resume, Stops
from tests.model import nodes
from tests.model.canonical import LISTED, SERIAL, canonical, plain
from tests.model.world import A_MINUTE_AGO, BAD, CRASHING, GOOD, LONG_AGO, NOW, Lease, Node, orders_of


def after_event(world):
    """The world once every node has heard of the last event."""
    informed = tuple(nodes.informed(node, world.lease, world.daemonset) for node in world.nodes)
    return canonical(replace(world, nodes=informed))


def new_node(name, stage):
    return Node(name=name, stage=stage, report=Report(node=name, stage=stage), booting=True, new=True)


def with_node(world, old, new):
    return replace(world, nodes=tuple(new if node is old else node for node in world.nodes))


# What happens by itself.


def by_themselves(world):
    """Time passes only while no agent is about to act. An agent that is slow to act is one with a stale read."""
    is_prompt = False
    for node in world.nodes:
        if event := nodes.next_event(node, world.lease, world.daemonset):
            is_prompt = is_prompt or not (node.attempt or node.away)
            yield f"{node.name} {event[0]}", _after_node_event(world, node, event[1])
    for event in _coordinator(world):
        is_prompt = True
        yield event
    yield from catching_up(world)
    yield from _daemonset_controller(world)
    if not is_prompt:
        yield from _time(world)


def _after_node_event(world, node, after):
    truth = world.truth
    if node.attempt and not after.attempt:
        result = (node.attempt.digest, node.stage)
        if after.failed != node.failed and result not in truth.passed:
            truth = replace(truth, failures=tuple(sorted((*truth.failures, result))))
        if after.running != NO_PATCHES:
            result = (after.running, node.stage)
            failures = tuple(failure for failure in truth.failures if failure != result)
            truth = replace(truth, passed=truth.passed | {result}, failures=failures)
    return replace(with_node(world, node, after), truth=truth)


def _coordinator(world):
    """Any agent may be it. One whose Lease is stale can't write, since a write names the version that it has read."""
    agents = [node for node in world.nodes if not node.away and not node.stale_lease]
    views = {}
    for node in agents:
        situation = nodes.seen_by(node, world.lease, world.daemonset)
        if world.coordinator_since or nodes.needs_coordinator(node, situation):
            views.setdefault((node.remembered, node.stale_daemonset), (node.name, situation))
    if views and not world.coordinator_since:
        world = _listed(replace(world, coordinator_since=NOW))
        is_new = True
    else:
        is_new = False
    reports = world.stale_reports or tuple(node.report for node in world.nodes)
    for name, situation in views.values():
        step = _next_step(situation, reports, world.coordinator_since)
        if step.write:
            yield f"{name} writes the ledger", _with_ledger(world, step.write, reports)
        elif step.list_again:
            yield f"{name} lists the Nodes again", _listed(world)
        elif step.is_done and not is_new:
            yield f"{name} stops coordinating", replace(world, coordinator_since=None, stale_reports=None)
        elif is_new:
            yield f"{name} begins to coordinate", world


@cache
def _next_step(situation, reports, since):
    return coordinator.next_step(situation, Reports(nodes=reports, version=0, listed_after=LISTED, since=since), NOW)


def _listed(world):
    ledger = world.lease.ledger
    if ledger and any(wave.closed_in == SERIAL for wave in ledger.open_waves):
        canary, wave = (it and replace(it, closed_in=it.closed_in and LISTED) for it in (ledger.canary, ledger.wave))
        world = replace(world, lease=replace(world.lease, ledger=replace(ledger, canary=canary, wave=wave)))
    return replace(world, stale_reports=None)


def _with_ledger(world, ledger, reports):
    before = world.lease.ledger
    if ledger.wave and not (before and before.wave and before.wave.number == ledger.wave.number):
        read = {(report.node, report.request) for report in reports if report.request and report.reachable}
        marked = (replace(node, was_read=(node.name, node.request) in read) for node in world.nodes)
        world = replace(world, nodes=tuple(marked))
    truth = _with_recorded(world.truth, ledger, world.daemonset.strategy.last_stage)
    return replace(_written(world, ledger=plain(ledger)), truth=truth)


@cache
def _with_recorded(truth, ledger, last_stage):
    completed = {
        (it.digest, stage) for it in ledger.rollouts for stage in range(last_stage + 1) if it.has_completed(stage)
    }
    return replace(
        truth,
        halted=truth.halted | {rollout.digest for rollout in ledger.rollouts if rollout.phase is Phase.HALTED},
        rolled_back=truth.rolled_back | set(ledger.rolled_back),
        completed=truth.completed | completed,
    )


def _written(world, **fields):
    """A write to the Lease, which makes it if it is missing."""
    lease = world.lease
    versions, uids = [lease.version], [0]
    for node in world.nodes:
        if node.remembered:
            versions, uids = [*versions, node.remembered.lease_version], [*uids, int(node.remembered.lease_uid)]
        if node.stale_lease:
            versions, uids = [*versions, node.stale_lease.version], [*uids, node.stale_lease.uid]
    return replace(world, lease=replace(lease, uid=lease.uid or max(uids) + 1, version=max(versions) + 1, **fields))


def catching_up(world):
    for node in world.nodes:
        if node.stale_lease or node.stale_daemonset:
            yield f"{node.name} catches up", with_node(world, node, _caught_up(node, world))
    if world.stale_reports:
        yield "the coordinator catches up", replace(world, stale_reports=None)


def _caught_up(node, world):
    return replace(nodes.with_fresh_lease(node, world.daemonset), stale_daemonset=None)


def _daemonset_controller(world):
    """It replaces one agent at a time, and stops for good once a new one is not ready."""
    old = next((node for node in world.nodes if not node.agent_is_current and not node.away), None)
    has_stopped = world.daemonset.desired in world.truth.halted | world.truth.rolled_back
    if old and not has_stopped:
        new = replace(_caught_up(old, world), agent_is_current=True, was_read=False)
        yield f"the DaemonSet replaces the agent of {old.name}", with_node(world, old, new)


def _time(world):
    if (later := _aged(world, A_MINUTE_AGO)) != world:
        yield "a minute passes", later
    # An agent that runs ends its attempt in the time that it has asked for, and a reboot takes less than that too.
    elif not any(node.away == "rebooting" or (node.attempt and not node.away) for node in world.nodes):
        booted = tuple(replace(node, booting=False, new=False) if node.booting else node for node in world.nodes)
        yield "an hour passes", _aged(replace(world, nodes=booted), LONG_AGO)


def _aged(world, latest):
    lease, since = world.lease, world.coordinator_since
    lease = replace(lease, ledger=lease.ledger and _aged_ledger(lease.ledger, latest))
    return replace(world, lease=lease, coordinator_since=since and min(since, latest))


@cache
def _aged_ledger(ledger, latest):
    def aged(rollout):
        # Only the long deadline matters to one that is Complete.
        is_same = rollout.phase is Phase.COMPLETE and latest != LONG_AGO
        return rollout if is_same else replace(rollout, since=min(rollout.since, latest))

    canary, wave = (it and replace(it, opened=min(it.opened, latest)) for it in (ledger.canary, ledger.wave))
    ended = ledger.last_wave_ended and min(ledger.last_wave_ended, latest)
    rollouts = tuple(map(aged, ledger.rollouts))
    ledger = replace(ledger, restored_at=ledger.restored_at and min(ledger.restored_at, latest))
    return plain(replace(ledger, rollouts=rollouts, canary=canary, wave=wave, last_wave_ended=ended))


# The operator's commands.


def apply(world):
    daemonset = world.daemonset
    for digest in (GOOD, CRASHING, BAD):
        if digest != daemonset.desired:
            applied = replace(daemonset, desired=digest, revisions=daemonset.revisions | {digest})
            yield f"apply {digest}", replace(world, daemonset=applied)


def apply_slowly(world):
    """As `apply`, but the agents are replaced one at a time."""
    for text, after in apply(world):
        old = (replace(node, agent_is_current=False) for node in after.nodes)
        yield f"{text} slowly", replace(after, nodes=tuple(old))


def rollback(world):
    truth = replace(world.truth, rolled_back=world.truth.rolled_back | {world.daemonset.desired})
    yield "rollback", replace(_ordered(world, Rollback), truth=truth)


def rollback_to(world):
    """Without --force, the command takes only a revision that has completed."""
    for _, after in rollback(world):
        for rollout in _as_the_operator_sees(world).rollouts:
            if rollout.completed_everywhere and not rollout.is_bad and rollout.digest != world.daemonset.desired:
                truth = replace(after.truth, chosen=after.truth.chosen | {rollout.digest})
                ordered = _ordered(world, Rollback, to=rollout.digest)
                yield f"rollback --to-revision {rollout.digest}", replace(ordered, truth=truth)


def retry(world):
    truth, desired = world.truth, {world.daemonset.desired}
    truth = replace(truth, halted=truth.halted - desired, rolled_back=truth.rolled_back - desired, failures=())
    yield "retry", replace(_ordered(world, Retry), truth=truth)


def promote(world):
    rollout = _as_the_operator_sees(world).rollout(world.daemonset.desired)
    if rollout.is_under_way and rollout.stage < world.daemonset.strategy.last_stage:
        after = _ordered(world, Promote, stage=rollout.stage + 1)
        truth = _with_recorded(world.truth, _as_the_operator_sees(after), world.daemonset.strategy.last_stage)
        yield "promote", replace(after, truth=truth)


def stop_all(world):
    def stopped(stops, stop):
        return replace(stops, freeze=stop.freeze) if stop.freeze else replace(stop, freeze=stops.freeze)

    for command, stop in _STOPS.items():
        if (stops := stopped(world.lease.stops, stop)) != world.lease.stops:
            truth = replace(world.truth, stops=stopped(world.truth.stops, stop))
            yield f"{command} --all", replace(_written(world, stops=stops), truth=truth)


def resume_all(world):
    """It ends the freeze if there is one, and otherwise the pause."""
    lease = world.lease
    stops = fleet_stops(lease.ledger or Ledger(), orders_of(lease, world.daemonset))
    if stops != Stops():
        ended = ending(stops, Resume())
        resume = replace(ended, ended_pause=ended.ended_pause or bool(lease.resume and lease.resume.ended_pause))
        truth = replace(world.truth, stops=world.truth.stops.after(ended))
        yield "resume --all", replace(_written(world, stops=lease.stops.after(ended), resume=resume), truth=truth)


def stop_one(world):
    for node in world.nodes:
        if node.stops != Stops():
            yield f"resume {node.name}", with_node(world, node, replace(node, stops=Stops()))
            continue
        for command, stop in _STOPS.items():
            stops = replace(stop, pause=Pause(one_node=True)) if stop.reverts else stop
            yield f"{command} {node.name}", with_node(world, node, replace(node, stops=stops))


_STOPS = {
    "freeze": Stops(freeze=Freeze()),
    "pause": Stops(switch=Switch.PAUSE),
    "pause --revert": Stops(switch=Switch.REVERT),
}


def _ordered(world, command, **fields):
    order = command(id=f"order-{world.commands_left}", digest=world.daemonset.desired, **fields)
    return _written(world, commands=(*world.lease.commands, order))


def _as_the_operator_sees(world):
    return with_orders(world.lease.ledger or Ledger(), orders_of(world.lease, world.daemonset))


# Faults.


def node_deleted(world):
    for node in _present(world):
        others = tuple(other for other in world.nodes if other is not node)
        yield f"{node.name} is deleted", replace(_without_unread_failures(world, node), nodes=others)


def node_replaced(world):
    for node in _present(world):
        new = new_node(f"{node.name}+", node.stage)
        yield f"a new node replaces {node.name}", with_node(_without_unread_failures(world, node), node, new)


def _without_unread_failures(world, node):
    """Nobody can learn of a failure whose Node is deleted before the coordinator has read it."""
    failures, ledger = list(world.truth.failures), world.lease.ledger or Ledger()
    for digest, _, _ in node.failed:
        was_read = any(failure.node == node.name for failure in ledger.rollout(digest).failures)
        if (digest, node.stage) in failures and not was_read:
            failures.remove((digest, node.stage))
    return replace(world, truth=replace(world.truth, failures=tuple(failures)))


def node_rebooted(world):
    for node in _present(world):
        # An attempt that the reboot interrupts begins again.
        running = node.running if node.attempt else NO_PATCHES
        after = replace(_away(world, node, "rebooting"), running=running, report=coordinator.after_reboot(node.report))
        yield f"{node.name} reboots", with_node(world, node, after)


def node_unreachable(world):
    for node in _present(world):
        after = replace(_away(world, node, "unreachable"), report=replace(node.report, reachable=False))
        yield f"{node.name} is unreachable", with_node(world, node, after)


def agent_lost(world):
    for node in _present(world):
        yield f"{node.name} loses its agent", with_node(world, node, _away(world, node, "without an agent"))


def _away(world, node, why):
    # Its memory can differ from the Lease in a way that matters only if the Lease is lost.
    can_matter = world.faults_left > 1 or node.remembered or node.stale_lease
    remembered = nodes.seen_by(node, world.lease, world.daemonset).remembered if can_matter else None
    return replace(node, away=why, remembered=remembered, stale_lease=None, stale_daemonset=None, was_read=False)


def recoveries(world):
    """No rollout may depend on these. An attempt has ended by the time that its node is back."""
    for node in world.nodes:
        if node.away in ("unreachable", "without an agent"):
            back = replace(node, away="")
            if node.attempt:
                _, back = nodes.attempt_result(back, nodes.seen_by(back, world.lease, world.daemonset))
            yield f"{node.name} is back", _after_node_event(world, node, back)


def node_broken(world):
    for node in _present(world):
        if not node.broken:
            yield f"{node.name} fails every patch from now on", with_node(world, node, replace(node, broken="failing"))
        if not node.broken and not node.attempt:
            yield f"{node.name} is orphaned", with_node(world, node, replace(node, broken="orphaned"))


def late_failure(world):
    for node in _present(world):
        if node.running == node.verified == BAD and not node.attempt:
            earlier = NO_PATCHES if node.verified_before in world.truth.rolled_back else node.verified_before
            failed = tuple(sorted({*node.failed, (BAD, Outcome.CRASHED, True)}))
            retried = nodes.seen_by(node, world.lease, world.daemonset).orders.last_retry
            after = replace(node, failed=failed, last_retry=retried)
            after = replace(after, running=earlier, verified=earlier, verified_before=NO_PATCHES)
            yield f"{BAD} crashes on {node.name} after it has passed", with_node(world, node, after)


def coordinator_lost(world):
    if world.coordinator_since:
        yield "the coordinator is lost", replace(world, coordinator_since=None, stale_reports=None)


def stale_read(world):
    for node in _present(world):
        if not node.stale_lease:
            after = replace(node, stale_lease=world.lease)
            yield f"{node.name} stops hearing of the Lease", with_node(world, node, after)
        if not node.stale_daemonset and world.commands_left:
            after = replace(node, stale_daemonset=world.daemonset)
            yield f"{node.name} stops hearing of revisions", with_node(world, node, after)
    if world.coordinator_since and not world.stale_reports:
        reports = tuple(node.report for node in world.nodes)
        yield "the coordinator stops hearing of Nodes", replace(world, stale_reports=reports)


def lease_deleted(world):
    """With the namespace go the earlier revisions too."""
    if not world.lease.version:
        return
    remembering = tuple(
        node
        if node.away or node.stale_lease
        else replace(node, remembered=nodes.seen_by(node, world.lease, world.daemonset).remembered)
        for node in world.nodes
    )
    world = replace(world, lease=Lease(), nodes=remembering, coordinator_since=None, stale_reports=None)
    yield "the Lease is deleted", world
    daemonset = replace(world.daemonset, revisions=frozenset({world.daemonset.desired}))
    if daemonset != world.daemonset:
        yield "the namespace is deleted and applied again", replace(world, daemonset=daemonset)


def _present(world):
    return [node for node in world.nodes if not node.away]


ORDERS = (apply, rollback, retry)
STOPS = (stop_all, resume_all)
COMMANDS = (*ORDERS, rollback_to, promote, *STOPS, stop_one)
NODE_FAULTS = (node_deleted, node_replaced, node_rebooted, node_unreachable, agent_lost, node_broken, late_failure)
FAULTS = (*NODE_FAULTS, coordinator_lost, stale_read, lease_deleted)
