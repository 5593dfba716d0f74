"""`podpatch hub`: a web page that lists the nodes, and a proxy to a DaemonSet's pod on each of them."""

import re
import signal
from contextlib import suppress

import click

from podpatch.cli import options, warn
from podpatch.cli.cluster import connected
from podpatch.cluster.transport.api import Api
from podpatch.core.fleet.suggestions import Suggestions
from podpatch.names import NAME


def _daemonset(text: str) -> list[str]:
    if not re.fullmatch(r"[a-z0-9][-a-z0-9]*/[a-z0-9][-.a-z0-9]*", text):
        raise click.BadParameter(f"{text!r} is not NAMESPACE/NAME, as in monitoring/node-exporter.")
    return text.split("/")


def _port(text: str) -> str:
    if not re.fullmatch(r"[-a-z0-9]{1,15}", text) or (text.isdecimal() and not 0 < int(text) < 65536):
        raise click.BadParameter(f"{text!r} is not a port's number or name.")
    return text


@click.command(context_settings={"show_default": True})
@click.option("--listen", metavar="HOST:PORT", default="127.0.0.1:19250", type=options.address, help="Where to serve.")
@click.option(
    "--daemonset", metavar="NAMESPACE/NAME", default=f"{NAME}/{NAME}", type=_daemonset, help="Whose pods to reach."
)
@click.option("--port", metavar="N|NAME", type=_port, help="The pods' port. Default: their only one.")
@click.option(
    "--allow-host",
    "hosts",
    metavar="NAME",
    multiple=True,
    help="Another host name to accept in requests. Repeats.",
)
@connected
def hub(
    api: Api,
    suggest: Suggestions,
    listen: tuple[str, int],
    daemonset: list[str],
    port: str | None,
    hosts: tuple[str, ...],
) -> None:
    """Serve a page of nodes, where /NODE/... is that node's pod.

    It passes GET and HEAD through the API server's pods/proxy with your own rights, to podpatch's agents or to the pods
    of any DaemonSet. It has no login: whoever can reach it uses those rights.

    \b
    Example:
      podpatch hub
      podpatch hub --daemonset monitoring/node-exporter --port 9100
    """
    from podpatch.hub.pods import ProxyTarget, port_of, read_daemonset
    from podpatch.hub.server import Hub

    target = ProxyTarget(daemonset[0], daemonset[1], port or "")
    number = port_of(target, read_daemonset(api, target).spec.template)
    with Hub(listen, api, target, suggest, hosts) as server, suppress(KeyboardInterrupt):
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # PID 1 has no default handler
        if not server.loopback:
            warn("the hub has no login, and listens beyond loopback with your rights.")
        click.echo(f"Serving {target}, port {number}, at {server.url} until Ctrl-C.")
        server.serve_forever()
