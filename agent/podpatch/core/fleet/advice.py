"""The next command to run, for each state that a node can be in."""

from collections.abc import Sequence

from podpatch.core.cluster_view import Switch
from podpatch.core.fleet.node_status import DerivedState, NodeStatus
from podpatch.core.fleet.status import Fleet
from podpatch.core.fleet.suggestions import Suggestions
from podpatch.core.report import State
from podpatch.names import NAME


def after_a_failed_change(fleet: Fleet, suggest: Suggestions) -> tuple[str, ...]:
    why = "to roll these patches out again" if fleet.state.rollback else "if the patch was not at fault"
    return _undo(fleet, suggest), f"{suggest.podpatch('retry')}  # {why}"


def to_promote(suggest: Suggestions) -> str:
    return f"{suggest.podpatch('promote')}  # to open the next stage now"


def _undo(fleet: Fleet, suggest: Suggestions) -> str:
    """The command that goes back to the previous patches, chosen so that Helm, Argo CD or Flux won't undo it."""
    rollout = fleet.rollout
    if rollout.first:
        return f"{suggest.podpatch('pause', '--all', '--revert')}  # or roll out a fixed patch"
    if rollout.previous is None:
        return f"{suggest.podpatch('history')}  # no earlier revision is left to go back to, so roll out a fixed patch"
    if rollout.gitops_tool:
        command = suggest.podpatch("history" if fleet.state.rolled_back else "rollback")
        return f"{command}  # then revert or fix the commit that {rollout.gitops_tool} applies"
    if rollout.helm_release:
        release, namespace = rollout.helm_release
        if rollout.skips_revisions:  # a plain `helm rollback` would bring back patches that failed too
            return f"{suggest.helm('history', release, '-n', namespace)}  # then `helm rollback` to the last good one"
        return f"{suggest.helm('rollback', release, '-n', namespace)}  # or upgrade to a fixed patch"
    to = [f"--to-revision={rollout.previous}"] if rollout.previous else []
    return f"{suggest.kubectl('-n', NAME, 'rollout', 'undo', f'daemonset/{NAME}', *to)}  # or roll out a fixed patch"


def next_commands(group: Sequence[NodeStatus], fleet: Fleet, suggest: Suggestions) -> Sequence[str]:
    node = group[0]
    agent = node.observed.agent
    logs = suggest.kubectl("-n", NAME, "logs", agent.pod if agent else "")
    describe_node = suggest.kubectl("describe", "node", node.name)
    match node.state:
        case State.ROLLED_BACK | State.HELD:
            return after_a_failed_change(fleet, suggest)
        case State.SICK:
            return [describe_node, f"{suggest.podpatch('retry')}  # to patch it anyway"]
        case State.FAILED | DerivedState.UNHEALTHY:
            return [suggest.podpatch("describe", node.name), describe_node, logs]
        case State.REFUSED if node.observed.switch != Switch.RUN or fleet.state.rolled_back:
            return [f"{suggest.podpatch('describe', node.name)}  # to go back anyway, repeat the command with --force"]
        case State.REFUSED | State.SKIPPED | State.MISSING:
            return [f"{suggest.podpatch('diff', '-p', 'PATCHES', '--node', node.name)}  # then roll out a fixed patch"]
        case State.CONTESTED:
            find = suggest.kubectl("get", "pods", "-A", "--field-selector", f"spec.nodeName={node.name}")
            return [f"{find}  # stop the other writer", suggest.podpatch("retry")]
        case State.UNREADABLE | State.SHADOWED | State.ORPHANED | State.BLOCKED | DerivedState.ERROR:
            return [logs]
        case State.PAUSED | State.REVERTED:
            alone = len(group) == 1 and fleet.switch == Switch.RUN
            return [suggest.podpatch("resume", node.name if alone else "--all")]
        case DerivedState.UNKNOWN:
            ungate = [suggest.podpatch("ungate")] if any(it.observed.tainted for it in group) else []
            if not node.observed.reachable:
                return [describe_node]
            if agent and not agent.problem:
                return [logs, *ungate]
            what = f"pod/{agent.pod}" if agent else f"daemonset/{NAME}"
            return [suggest.kubectl("-n", NAME, "describe", what), *ungate]
        case DerivedState.GATED if not agent:
            return [suggest.podpatch("ungate")]
    return []
