"""The page of one node. It is read from the API server, so it works while the node's agent is down."""

from datetime import UTC, datetime

from podpatch.cluster.operator.fleet import read_fleet
from podpatch.cluster.transport.api import Api
from podpatch.core.fleet.advice import next_commands
from podpatch.core.report import PodReport
from podpatch.core.terminal import one_line
from podpatch.errors import Refusal
from podpatch.hub.markup import Html, tag
from podpatch.hub.page import LOOPBACK_ONLY, Body, Viewer, chips, commands, fields, log_tail, pod_url, tone_of

_HEALTH = {True: "passes its checks", False: "fails its checks", None: "not known"}


class NoSuchNode(Refusal):
    pass


def node_page(api: Api, name: str, viewer: Viewer) -> Body:
    read_at = datetime.now(UTC)
    fleet = read_fleet(api)
    node = next((it for it in fleet.nodes if it.name == name), None)
    if node is None:
        raise NoSuchNode(f"the cluster has no node '{one_line(name)}'")
    agent = node.observed.agent
    summary = tag(
        "section",
        tag("h2", f"{name}: {node.state}"),
        fields(
            ("Reason", "" if node.pod else viewer.reason_of(node)),
            ("Agent", f"{agent.pod}, {agent.trouble or ('Ready' if agent.ready else 'not Ready')}" if agent else ""),
            ("Next", commands(next_commands([node], fleet, viewer.suggest))),
        ),
        class_=f"card banner {tone_of(node.state)}",
    )
    blocks = [
        node_links(name, agent_runs=bool(agent and not agent.trouble), relay_only=fleet.rollout.relay_only),
        summary,
        [_pod(pod, viewer) for pod in node.pods],
        None if viewer.on_loopback else tag("p", LOOPBACK_ONLY, class_="quiet"),
    ]
    return Body(f"{name}: {node.state}", blocks, read_at)


def node_links(name: str, *, agent_runs: bool = True, relay_only: bool = False) -> Html:
    pages = {"kube-proxy's metrics": "kube-proxy/metrics"} if relay_only else {"Metrics": "metrics", "JSON": "status"}
    links = [tag("a", label, href=pod_url(name, path)) for label, path in pages.items()]
    no_links = tag("span", "No metrics, because no agent is running here", class_="quiet")
    return tag("nav", tag("a", "← All nodes", href="./"), links if agent_runs else no_links, class_="links")


def _pod(pod: PodReport, viewer: Viewer) -> Html:
    return tag(
        "section",
        tag("h2", pod.pod, " ", tag("span", pod.state, class_="state")),
        fields(
            ("Reason", viewer.private(pod.reason)),
            ("Health", _HEALTH[pod.healthy]),
            ("Patches", chips(pod.patches) or "none"),
            ("Image", viewer.private(pod.image)),
            ("Revision", pod.revision),
            ("Log tail", log_tail(viewer.private(pod.log_tail))),
        ),
        class_=f"card {'bad' if pod.healthy is False else tone_of(pod.state)}",
    )
