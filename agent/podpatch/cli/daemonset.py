"""`podpatch daemonset`: validates the options and the patches, and prints the YAML that installs podpatch."""

import ipaddress
import re
from collections.abc import Callable
from itertools import combinations
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from podpatch.cli import agent_options, options, say, warn
from podpatch.install.settings import UNNAMED_IMAGE, InstallSettings
from podpatch.patch.selector import LABEL_KEY, LABEL_NAME, can_all_hold, parse_selector

_DNS_NAME = r"[a-z0-9]([-.a-z0-9]*[a-z0-9])?"
_IMAGE = r"([A-Za-z0-9.:\[\]-]+/)?[a-z0-9][-_./a-z0-9]*(:\w[-.\w]*)?(@sha256:[0-9a-f]{64})?"
# The kubelet and kube-proxy listen on these. The agent has hostNetwork, so it could grab one while they restart.
_KUBERNETES_PORTS = range(10248, 10260)
_NOT_WITH_RELAY_ONLY = {
    "patch_paths",
    "spread",
    "pod_logs",
    "stages",
    "bake",
    "canary_nodes",
    "windows",
    "api_server",
    "startup_taint",
    "privileged",
}


def _require(pattern: str, expected: str, *texts: str) -> None:
    for text in texts:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise click.BadParameter(f"{text!r} is not {expected}.")


def _matching(pattern: str, expected: str) -> Callable[[str], str]:
    """The type of an option whose value must match the pattern."""

    def convert(text: str) -> str:
        _require(pattern, expected, text)
        return text

    return convert


def _node_selector(ctx: click.Context, param: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    pairs = tuple(pair.strip() for text in texts for pair in text.split(","))
    _require(f"{LABEL_KEY}=({LABEL_NAME})?", "a label, as in pool=web", *pairs)
    labels = {"kubernetes.io/os": "linux"}
    for key, value in (pair.split("=") for pair in pairs):
        if labels.setdefault(key, value) != value:
            raise click.BadParameter(f"no node has both {key}={labels[key]} and {key}={value}.")
    return labels


def _max_unavailable(text: str) -> int | str:
    _require(r"[1-9]\d{0,5}|([1-9]\d?|100)%", "a number of nodes from 1, or a percentage from 1% to 100%", text)
    return text if text.endswith("%") else int(text)


def _port(ctx: click.Context, param: click.Parameter, port: int) -> int:
    if port in _KUBERNETES_PORTS:
        raise click.BadParameter(f"Kubernetes keeps {_KUBERNETES_PORTS[0]} to {_KUBERNETES_PORTS[-1]} for itself.")
    return port


def _startup_taint(key: str) -> str:
    _require(LABEL_KEY, "a taint's key with no value or effect, as in example.com/podpatch", key)
    if re.match(r"node(-role|\.cloudprovider)?\.kubernetes\.io/", key):
        raise click.BadParameter(f"{key} belongs to Kubernetes, and agents would remove it. Choose a key of your own.")
    return key


def _duration(text: str) -> str:
    """Checks the duration, which goes into the DaemonSet as it was typed."""
    options.seconds(text)
    return text


def _window(text: str) -> str:
    return " ".join(agent_options.maintenance_window(text).text.split())


def _selector(text: str) -> str:
    requirements = agent_options.selector(text).requirements
    if not requirements:
        raise click.BadParameter("the selector is empty. Leave the option out to mean every node.")
    if not can_all_hold(requirements):
        raise click.BadParameter(f"no node can match {text!r}. A comma means 'and'; for 'or', write KEY in (A, B).")
    return " ".join(text.split())


def _stages(ctx: click.Context, param: click.Parameter, stages: tuple[str, ...]) -> tuple[str, ...]:
    """A node belongs to the first stage that matches it, so a stage can't be a subset of an earlier one."""
    for earlier, later in combinations(map(parse_selector, stages), 2):
        if earlier.requirements <= later.requirements:
            raise click.BadParameter(
                f"{later.text!r} would be empty, since its nodes all belong to the earlier stage {earlier.text!r}."
            )
    return stages


def _networks(ctx: click.Context, param: click.Parameter, texts: tuple[str, ...]) -> tuple[str, ...]:
    try:
        return tuple(str(ipaddress.ip_network(part.strip())) for text in texts for part in text.split(","))
    except ValueError as error:
        raise click.BadParameter(f"{error}. Write a CIDR, as in 10.0.0.0/8.") from None


@click.command(context_settings={"show_default": True})
@options.patches(required=False)
@click.option(
    "--image",
    metavar="IMAGE",
    default=UNNAMED_IMAGE,
    show_default=False,
    type=_matching(_IMAGE, "an image, as in example.com/team/podpatch:1"),
    help="The image that you built from podpatch's Dockerfile.",
)
@click.option(
    "--pull-secret",
    "pull_secrets",
    metavar="NAME",
    multiple=True,
    type=_matching(_DNS_NAME, "a Secret's name"),
    help="A Secret in the namespace podpatch to pull it with. Repeats.",
)
@click.option(
    "--node-selector",
    metavar="KEY=VALUE",
    multiple=True,
    callback=_node_selector,
    help="Run agents only on nodes with this label. Repeats.",
)
@agent_options.max_unavailable(type=_max_unavailable)
@agent_options.spread(type=_duration)
@agent_options.stage(type=_selector, callback=_stages)
@agent_options.bake(type=_duration)
@agent_options.canary_nodes(type=_selector)
@agent_options.window(type=_window)
@click.option(
    "--port",
    metavar="N",
    type=click.IntRange(1024, 65535),
    default=InstallSettings.port,
    callback=_port,
    help="The agent's port on each node's address.",
)
@click.option(
    "--api-server",
    metavar="URL",
    type=_matching(r"https://[\w.:\[\]-]+/?", "a URL such as https://10.0.0.2:443"),
    help="Where agents reach the API server. Default: kube-proxy's --master, else the Service address.",
)
@click.option(
    "--pod-logs",
    metavar="PATH",
    type=_matching(r"(/[-\w.]+)+/?", "an absolute path, as in /mnt/disk/pods"),
    help="The kubelet's podLogsDir on the nodes, if it is not /var/log/pods.",
)
@agent_options.startup_taint(type=_startup_taint)
@click.option("--privileged", is_flag=True, help="For hosts whose SELinux or file owners keep the agent out.")
@click.option("--relay", is_flag=True, help="Serve kube-proxy's loopback metrics at /kube-proxy/metrics.")
@click.option("--relay-only", is_flag=True, help="The relay alone: no patches, no host folders, no token.")
@click.option(
    "--relay-allow", metavar="CIDR", multiple=True, callback=_networks, help="Relay only to these sources. Repeats."
)
@click.option(
    "--monitor",
    type=click.Choice(["PodMonitor", "PodMonitoring"], case_sensitive=False),
    help="Add scrape objects for the Prometheus Operator, or for GKE's managed Prometheus.",
)
@click.pass_context
def daemonset(ctx: click.Context, /, patch_paths: tuple[Path, ...], **given: Any) -> None:
    """Print the YAML that installs podpatch with these patches.

    It touches no cluster. Apply it again with other patches to roll those out; a patch that is left out is reverted.

    \b
    Example:
      podpatch daemonset -p examples/faster-sync.yaml --image REGISTRY/podpatch:TAG | kubectl apply -f -
    """
    from podpatch.install.objects import install_yaml
    from podpatch.node.patch_files import read_sources
    from podpatch.patch.document import load_patches, skipped_files
    from podpatch.patch.lint import patch_warnings

    settings = InstallSettings(**{name: value for name, value in given.items() if value is not None})
    _refuse_options_with_no_effect(ctx, settings)
    sources = read_sources(patch_paths)
    patches = load_patches(sources)
    text = install_yaml(sources, settings)

    for note in skipped_files(sources, patches):
        say(f"Note: {note}")
    warnings = list(patch_warnings(patches))
    if not patches and not settings.relay_only:
        warnings.append("there are no patches, so applying this reverts any that are installed. Name them with -p.")
    if settings.image == UNNAMED_IMAGE:
        warnings.append(f"{UNNAMED_IMAGE} is a placeholder that no node can pull. Name yours with --image.")
    for warning in warnings:
        warn(warning)
    click.echo(text.encode(), nl=False)  # as bytes: the same file whatever the platform and locale


def _refuse_options_with_no_effect(ctx: click.Context, settings: InstallSettings) -> None:
    if settings.relay_allow and not (settings.relay or settings.relay_only):
        ctx.fail("--relay-allow needs --relay or --relay-only.")
    if settings.bake and not settings.stages:
        ctx.fail("--bake is the time between stages, so it needs a --stage.")
    node_selector = parse_selector(",".join(f"{key}={value}" for key, value in settings.node_selector.items()))
    for selector in map(parse_selector, (*settings.stages, settings.canary_nodes)):
        if not can_all_hold(selector.requirements | node_selector.requirements):
            ctx.fail(f"{selector.text!r} matches no node with an agent, since agents run only on {node_selector.text}.")
    for param in ctx.command.params:
        typed = ctx.get_parameter_source(param.name or "") is ParameterSource.COMMANDLINE
        if settings.relay_only and typed and param.name in _NOT_WITH_RELAY_ONLY:
            ctx.fail(f"--relay-only patches nothing, so it takes no {param.opts[0]}. To patch and relay, use --relay.")
