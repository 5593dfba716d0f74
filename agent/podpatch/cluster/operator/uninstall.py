"""Takes podpatch out of a cluster: nodes first, while their agents are there to do it, and the record of them last."""

from collections.abc import Callable
from typing import NamedTuple

from podpatch.cluster.operator import leftovers, revert_pods
from podpatch.cluster.operator.fleet import read_nodes
from podpatch.cluster.operator.polling import looks
from podpatch.cluster.operator.switches import annotate_lease
from podpatch.cluster.transport.api import DAEMONSET, Api, Json
from podpatch.core.cluster_view import Switch
from podpatch.core.fleet import removal
from podpatch.core.fleet.daemonset import agent_container, startup_taint
from podpatch.core.fleet.status import ObservedNode
from podpatch.core.rollout.operator_annotations import Pause, pause_patch
from podpatch.core.terminal import counted, one_line, some_of
from podpatch.errors import Refusal
from podpatch.names import RELAY_ONLY


class UninstallPlan(NamedTuple):
    daemonset: Json | None
    pod_spec: Json  # of the pods that visit nodes with no agent
    image: str
    patching: bool  # there are agents that can revert their nodes
    taint: str
    force: bool


class Leftovers(NamedTuple):
    unreverted: dict[str, str]  # by node, with the reason
    marked: dict[str, str]  # reverted, but still with a mark of ours
    namespace: bool


def plan(api: Api, image: str | None, taint: str | None, force: bool) -> UninstallPlan | None:
    """None if there is nothing to do. Changes nothing, so whatever it refuses costs nothing."""
    daemonset = api.find(DAEMONSET)
    stock = revert_pods.stock("DaemonSet")["spec"]["template"]["spec"]
    if daemonset is None:
        if not image and (owed := [it.name for it in _nodes(api) if removal.needs_a_visit(it, had_an_agent=False)]):
            raise Refusal(
                f"the DaemonSet is gone, and {counted(len(owed), 'node')} may still be patched ({some_of(owed, 3)})",
                "Name podpatch's image with --image, so that a pod on each can revert it.",
            )
        taint = taint or startup_taint(stock)
        return (
            UninstallPlan(None, stock, image or "", False, taint, force) if leftovers.has_traces(api, taint) else None
        )
    pod_spec = daemonset["spec"]["template"]["spec"]
    agent = agent_container(pod_spec)
    if tool := removal.keeper(daemonset):
        raise Refusal(
            f"{tool} manages the DaemonSet, and would put it back",
            f"Remove podpatch from {tool} so that the DaemonSet is deleted, which reverts nothing; then run "
            f"`podpatch uninstall --image {one_line(agent['image'])}`. To revert now: `podpatch pause --all --revert`.",
        )
    patching = RELAY_ONLY not in agent.get("args", ())
    return UninstallPlan(
        daemonset,
        pod_spec if patching else stock,
        image or agent["image"],
        patching,
        taint or startup_taint(pod_spec),
        force,
    )


def carry_out(api: Api, plan: UninstallPlan, say: Callable[[str], None]) -> Leftovers:
    nodes = _let_agents_revert(api, plan, say) if plan.patching else _nodes(api)
    had_an_agent = {it.name for it in nodes if plan.patching and it.agent and it.agent.has_run}
    leftovers.stop_agents(api, unreachable={it.name for it in nodes if not it.reachable})

    owed = [it for it in _nodes(api) if removal.needs_a_visit(it, it.name in had_an_agent)]
    outcomes = {it.name: "its kubelet is not in touch" if not it.reachable else "it was not visited" for it in owed}
    if reachable := [it.name for it in owed if it.reachable]:
        say(f"Reverting {counted(len(reachable), 'node')} with a pod on each.")
        for node, outcome in revert_pods.visit(api, reachable, plan.pod_spec, plan.image, plan.force):
            outcomes[node] = outcome
            say(f"{node}: {one_line(outcome) or 'reverted'}")
    unreverted = {node: outcome for node, outcome in outcomes.items() if outcome}

    say("Removing podpatch's marks and objects.")
    marked = {node: str(refusal) for node, refusal in leftovers.unmark_nodes(api, unreverted, plan.taint)}
    return Leftovers(unreverted, marked, namespace=not leftovers.delete_objects(api))


def _let_agents_revert(api: Api, plan: UninstallPlan, say: Callable[[str], None]) -> list[ObservedNode]:
    annotate_lease(api, lambda lease: pause_patch(Switch.UNINSTALL, Pause(force=plan.force), lease, lease))
    say("Asked every node to revert. If this is interrupted, run it again, or go back with `podpatch resume --all`.")
    last_said = ""
    for nodes in looks(lambda: _nodes(api), removal.patience_seconds(plan.pod_spec)):
        at_work = [it.name for it in nodes if removal.is_at_work(it, plan.force)]
        if not at_work:
            break
        progress = f"Reverted {sum(map(removal.is_clean, nodes)):,}; waiting for {some_of(at_work, 3)}."
        if progress != last_said:
            say(last_said := progress)
    if not plan.force and (refusing := [it for it in nodes if it.agent and removal.refusal(it)]):
        raise Refusal(
            f"{some_of([it.name for it in refusing], 3)} refused to revert {one_line(removal.refusal(refusing[0]))}",
            "The agents are still installed. Run `podpatch uninstall --force` to revert anyway, or "
            "`podpatch resume --all` to patch the other nodes again.",
        )
    return nodes


def _nodes(api: Api) -> list[ObservedNode]:
    return list(read_nodes(api, {}, {}))
