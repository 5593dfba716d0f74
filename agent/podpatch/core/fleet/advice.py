"""The next command to run, for each state that a node can be in."""

from collections.abc import Sequence

from podpatch.core.cluster_view import Switch
from podpatch.core.fleet.node_status import DerivedState, NodeStatus
from podpatch.core.fleet.status import Fleet
from podpatch.core.fleet.suggestions import Suggestions
from podpatch.core.report import State
from podpatch.core.rollout.ledger import Blocked
from podpatch.core.rollout.stops import Stops
from podpatch.names import NAME

MOST_NAMES = 10  # in one command


def after_a_failed_change(fleet: Fleet, suggest: Suggestions) -> tuple[str, ...]:
    """At most one way back, and `retry`."""
    retry, rollout = suggest.podpatch("retry"), fleet.rollout
    if not rollout.desired.is_bad:  # the patches work on other nodes, so the fleet has no reason to go back
        return (f"{retry}  # if the patch was not at fault; else roll out a fixed patch",)
    why = f"to roll {rollout.name_of(rollout.orders.desired)} out again"
    return *_way_back(
        fleet, suggest
    ), f"{retry}  # {why if rollout.desired.rollback else 'if the patch was not at fault'}"


def _way_back(fleet: Fleet, suggest: Suggestions) -> list[str]:
    """The tool that owns the DaemonSet, if it can return to a completed revision. Otherwise `rollback`."""
    rollout, daemonset = fleet.rollout, fleet.daemonset
    targets = {rollout.known_good(stage) for stage in range(rollout.strategy.last_stage + 1)}
    target = targets.pop()
    number = rollout.number_of(target) if not targets and rollout.has_completed(target) else None
    if rollout.is_rolled_back and not fleet.is_back:
        return []
    if number and not daemonset.gitops_tool:
        why = f"to put revision {number} back in the DaemonSet; or roll out a fixed patch"
        if not daemonset.helm_release:
            undo = suggest.kubectl("-n", NAME, "rollout", "undo", f"daemonset/{NAME}", f"--to-revision={number}")
            return [f"{undo}  # {why}"]
        if [revision.digest for revision in rollout.revisions[-2:-1]] == [target]:  # Helm goes back one step
            release, namespace = daemonset.helm_release
            return [f"{suggest.helm('rollback', release, '-n', namespace)}  # {why}"]
    if rollout.is_rolled_back:
        return []
    to = "each stage's last completed revision" if targets else rollout.name_of(target)
    then = f"fix the commit that {daemonset.gitops_tool} applies" if daemonset.gitops_tool else "roll out a fixed patch"
    return [f"{suggest.podpatch('rollback')}  # to {to}; then {then}"]


def to_promote(suggest: Suggestions) -> str:
    return f"{suggest.podpatch('promote')}  # to open the next stage now"


def to_resume(names: Sequence[str], stops: Stops, suggest: Suggestions) -> str:
    """For the nodes that have these stops of their own, or with no names for all nodes."""
    command = suggest.podpatch("resume", *(names[:MOST_NAMES] or ["--all"]))
    notes = ["it ends the freeze, and a second run the pause"] if stops.freeze and stops.switch != Switch.RUN else []
    notes += [f"and likewise for {len(names) - MOST_NAMES:,} more, or by -l SELECTOR"] if names[MOST_NAMES:] else []
    return f"{command}  # {'; '.join(notes)}" if notes else command


def to_unblock(blocked: Blocked, suggest: Suggestions) -> str:
    return suggest.podpatch("resume" if blocked.stopped else "describe", blocked.node)


def next_commands(group: Sequence[NodeStatus], fleet: Fleet, suggest: Suggestions) -> Sequence[str]:
    node = group[0]
    agent = node.observed.agent
    logs = suggest.kubectl("-n", NAME, "logs", agent.pod if agent else "")
    describe_node = suggest.kubectl("describe", "node", node.name)
    match node.state:
        case State.ROLLED_BACK | State.HELD if node.is_informed:
            return after_a_failed_change(fleet, suggest)
        case State.SICK:
            return [describe_node, f"{suggest.podpatch('retry')}  # to patch it anyway"]
        case State.FAILED | DerivedState.UNHEALTHY:
            return [suggest.podpatch("describe", node.name), describe_node, logs]
        case State.REFUSED if node.stops.reverts or node.runs_rolled_back:
            return [f"{suggest.podpatch('describe', node.name)}  # to go back anyway, repeat the command with --force"]
        case State.REFUSED | State.SKIPPED | State.MISSING:
            return [f"{suggest.podpatch('diff', '-p', 'PATCHES', '--node', node.name)}  # then roll out a fixed patch"]
        case State.CONTESTED:
            find = suggest.kubectl("get", "pods", "-A", "--field-selector", f"spec.nodeName={node.name}")
            return [f"{find}  # stop the other writer", suggest.podpatch("retry")]
        case State.UNREADABLE | State.SHADOWED | State.ORPHANED | State.BLOCKED | DerivedState.ERROR:
            return [logs]
        case State.PAUSED | State.REVERTED:
            # The notice of each pause has its command. These nodes were reverted by a command on the node itself.
            local = [member.name for member in group if member.stops.switch == Switch.RUN]
            return [to_resume(local, Stops(), suggest)] if local else []
        case DerivedState.UNKNOWN:
            ungate = [suggest.podpatch("ungate")] if any(node.observed.tainted for node in group) else []
            if not node.observed.reachable:
                return [describe_node]
            if agent and not agent.problem:
                return [logs, *ungate]
            what = f"pod/{agent.pod}" if agent else f"daemonset/{NAME}"
            return [suggest.kubectl("-n", NAME, "describe", what), *ungate]
        case DerivedState.GATED if not agent:
            return [suggest.podpatch("ungate")]
    return []
