"""The next command to run, for each state that a node can be in."""

from collections.abc import Sequence

from podpatch.core.cluster_view import Switch
from podpatch.core.fleet.status import DerivedState, Fleet, NodeStatus
from podpatch.core.fleet.suggestions import Suggestions
from podpatch.core.report import State
from podpatch.names import NAME


def after_a_failed_change(fleet: Fleet, suggest: Suggestions) -> tuple[str, ...]:
    back = f"{suggest.kubectl('-n', NAME, 'rollout', 'undo', f'daemonset/{NAME}')}  # or roll out a fixed patch"
    fix = f"{suggest.podpatch('pause', '--all', '--revert')}  # or roll out a fixed patch"
    return fix if fleet.rollout.first else back, f"{suggest.podpatch('retry')}  # if the patch was not at fault"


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
            return [describe_node, logs]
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
            if agent and not agent.trouble:
                return [logs, *ungate]
            what = f"pod/{agent.pod}" if agent else f"daemonset/{NAME}"
            return [suggest.kubectl("-n", NAME, "describe", what), *ungate]
        case DerivedState.GATED if not agent:
            return [suggest.podpatch("ungate")]
    return []
