"""`run`: the agent."""

import gc
import ipaddress
import os
import signal
import socket
from pathlib import Path
from typing import Any

import click
import structlog

from podpatch import __version__, names
from podpatch.cli import agent_options, node_options, options
from podpatch.core.rollout.strategy import DEFAULT_BAKE_SECONDS, Strategy
from podpatch.core.rollout.windows import Window
from podpatch.errors import Refusal
from podpatch.lazy_imports import lazy_imports
from podpatch.patch.selector import Selector
from podpatch.runtime import logs
from podpatch.runtime.endpoints import Pages, agent_pages, relay_only_pages
from podpatch.runtime.relay import Relay
from podpatch.runtime.server import Server

log = structlog.get_logger()

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def _network(text: str) -> ipaddress.IPv4Network | ipaddress.IPv6Network:
    """Accepts 10.0.0.1/8, which `daemonset` refuses: the Helm chart lets it through, and the agent must still start."""
    try:
        return ipaddress.ip_network(text, strict=False)
    except ValueError as error:
        raise click.BadParameter(f"{error}. Write a CIDR, such as 10.0.0.0/8.") from None


@click.command()
@options.patches(required=False)
@node_options.node
@options.labels
@node_options.retry
@click.option(
    "--max-repairs",
    type=click.IntRange(min=0),
    default=10,
    show_default=True,
    metavar="N",
    help="Back off after so many repairs in an hour. 0 is never.",
)
@click.option("--listen", metavar="HOST:PORT", type=options.address, help="Serve probes, metrics and /status here.")
@click.option("--node-name", metavar="NAME", help="Work with the cluster as this node. Needs a pod's service account.")
@click.option("--api-server", metavar="URL", default="", help="Default: kube-proxy's --master, else the Service.")
@agent_options.max_unavailable(type=agent_options.number_of_nodes)
@agent_options.spread(type=options.seconds)
@agent_options.stage(type=agent_options.selector)
@agent_options.bake(type=options.seconds, default=f"{DEFAULT_BAKE_SECONDS:g}s")
@agent_options.canary_nodes(type=agent_options.selector)
@agent_options.window(type=agent_options.maintenance_window)
@agent_options.startup_taint()
@click.option("--relay", is_flag=True, help="Relay kube-proxy's metrics at /kube-proxy/metrics.")
@click.option("--relay-allow", metavar="CIDR", multiple=True, type=_network, help="Relay only to these. Repeats.")
@click.option("--relay-only", is_flag=True, help="Relay, and patch nothing.")
def run(
    patch_paths: tuple[Path, ...],
    listen: tuple[str, int] | None,
    node_name: str | None,
    api_server: str,
    max_unavailable: str,
    spread: float,
    stages: tuple[Selector, ...],
    bake: float,
    canary_nodes: Selector | None,
    windows: tuple[Window, ...],
    startup_taint: str,
    relay: bool,
    relay_allow: tuple[Any, ...],
    relay_only: bool,
    **settings: Any,
) -> None:
    """Keep this machine's static pods patched: the agent.

    With no -p, the patches are read from PODPATCH_PATCHES. Stopping the agent reverts nothing.

    \b
    Example:
      sudo podpatch run -p /etc/podpatch --listen 127.0.0.1:19249
    """
    node_options.require_linux()
    if (relay or relay_only) and not listen:
        raise click.UsageError("The relay needs --listen.")
    if relay_only and patch_paths:
        raise click.UsageError("--relay-only takes no patches.")
    if node_name and settings["labels"]:
        raise click.UsageError("--label is for a node with no cluster. With --node-name the Node's labels count.")
    if (stages or canary_nodes or windows) and not node_name:
        raise click.UsageError("--stage, --canary-nodes and --window are for a cluster, so they need --node-name.")
    if not (relay_only or patch_paths or names.PATCHES_VARIABLE in os.environ):
        raise click.UsageError(f"Give the patches with -p, or in {names.PATCHES_VARIABLE}.")

    def serve(pages: Pages) -> None:
        if listen:
            Server(listen, pages, Relay(relay_allow) if relay or relay_only else None).start()

    logs.configure()
    log.info("Starting", version=__version__)
    if relay_only:
        signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        serve(relay_only_pages())
        signal.sigwait(STOP_SIGNALS)
        return

    # Imported late, so that an agent that only relays does not hold them in memory.
    with lazy_imports():
        from podpatch.core.pod.state import Owner
        from podpatch.runtime.agent import Agent, on_stop_signals
        from podpatch.runtime.patches import Patches
        from podpatch.runtime.settings import AgentSettings

    patches = Patches(patch_paths, os.environ.get(names.PATCHES_VARIABLE, ""))
    agent = Agent(AgentSettings(**settings, owner=Owner.DAEMONSET if node_name else Owner.LOCAL), patches)
    on_stop_signals(lambda _: agent.stop())
    serve(agent_pages(agent, node_name or socket.gethostname()))
    if node_name:
        # An agent with no cluster does not need these in memory.
        with lazy_imports():
            from podpatch.cluster.agent.client import ClusterClient
            from podpatch.core.rollout.views import AgentConfig

        patches.current()
        strategy = Strategy(stages, bake, canary_nodes, spread, max_unavailable, windows)
        config = AgentConfig(node_name, patches.as_read, strategy, startup_taint)
        agent.join_cluster(ClusterClient(config, api_server, agent.wake), api_server)
    gc.freeze()  # these objects live forever, and scanning them for garbage would delay a repair
    try:
        agent.run()
    except Refusal as refusal:
        log.error("Stopping", reason=str(refusal))
        raise SystemExit(1) from None
    log.info("Stopping, and leaving the manifests as they are")
