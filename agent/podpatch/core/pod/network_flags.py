"""kube-proxy's flags that are valid in themselves, but wrong for a node. kube-proxy runs and syncs with any of them."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from ipaddress import IPv4Network, IPv6Network, ip_network

from podpatch.core.network import NodeNetwork
from podpatch.manifest.pod import Manifest
from podpatch.patch.health import Skip
from podpatch.patch.target import flags_of
from podpatch.programs.profiles import profile_of
from podpatch.programs.values import Flags, last, parse_cidr, parse_ip

Network = IPv4Network | IPv6Network


def network_problem(patched: Manifest, accepted: Sequence[Manifest], node: NodeNetwork, skip: Collection[Skip]) -> str:
    """Why the node refuses `patched`, or "". `accepted` is the provider's manifest, then any that runs here already.

    A problem that one of those has too is not held against a new change.
    """
    provider = _flags(accepted[0])
    known = {problem for manifest in accepted for problem in _problems(_flags(manifest), provider, node)}
    for name, cause in _problems(_flags(patched), provider, node):
        if name not in skip and (name, cause) not in known:
            return f"{cause}. {name.hint}"
    return ""


def _problems(flags: Flags, provider: Flags, node: NodeNetwork) -> Iterator[tuple[Skip, str]]:
    return ((name, cause) for name, rule in _RULES.items() if (cause := rule(flags, provider, node)))


def _nodeport_addresses(flags: Flags, _provider: Flags, node: NodeNetwork) -> str:
    items = [item for value in flags.get("nodeport-addresses", ()) for item in value.split(",") if item]
    ranges = _ranges(item for item in items if item != "localhost")
    addresses = [address for address in map(parse_ip, node.addresses) if address]
    if not items or ranges is None or not addresses:
        return ""
    if any(address in cidr for address in addresses for cidr in ranges):
        return ""
    return (
        f"--nodeport-addresses={','.join(items)} holds no address of this node ({', '.join(map(str, addresses))}), "
        "so no NodePort would answer"
    )


def _hostname_override(flags: Flags, _provider: Flags, node: NodeNetwork) -> str:
    name = last(flags, "hostname-override")
    if not (name and node.name) or "$" in name or "`" in name or name.strip().lower() == node.name:
        return ""
    return (
        f"--hostname-override={name} is not this Node's name ({node.name}), "
        "so /healthz and Services with a Local traffic policy would fail"
    )


def _cluster_cidr(flags: Flags, provider: Flags, node: NodeNetwork) -> str:
    if last(flags, "detect-local-mode") not in ("", "ClusterCIDR"):
        return ""
    return cluster_cidr_problem(last(flags, "cluster-cidr"), last(provider, "cluster-cidr"), node.pod_cidrs)


def cluster_cidr_problem(value: str, before: str, pod_cidrs: Sequence[str]) -> str:
    """What is wrong with `value` as the range by which kube-proxy tells its pods' traffic from any other, or ""."""
    if not (ranges := _ranges(value.split(","))):
        return ""
    effect = "so pods' traffic to Services would be masqueraded"
    if pods := _ranges(pod_cidrs):
        # An IP family that the flag leaves out is not masqueraded at all.
        held = [_holds(outer, inner) for outer in ranges for inner in pods if outer.version == inner.version]
        cause = f"--cluster-cidr={value} does not hold this Node's pod range ({', '.join(pod_cidrs)}), {effect}"
        return "" if held and all(held) else cause
    # Some network plugins give a Node no range. The earlier value is then all that is known of the pods' addresses.
    pods = _ranges(before.split(","))
    if not pods or any(outer.overlaps(inner) for outer in ranges for inner in pods):
        return ""
    return f"--cluster-cidr={value} holds none of the pod range that it replaces ({before}), {effect}"


def _holds(outer: Network, inner: Network) -> bool:
    return inner.network_address in outer and inner.broadcast_address in outer


def _ranges(items: Iterable[str]) -> list[Network] | None:
    """None if an item is no CIDR, such as `primary` or a variable. Only the running kube-proxy can tell then."""
    ranges = []
    for item in items:
        if (address := parse_cidr(item)) is None:
            return None
        ranges.append(ip_network((address, int(item.partition("/")[2])), strict=False))
    return ranges


@lru_cache(maxsize=8)
def _flags(manifest: Manifest) -> Flags:
    """Those that kube-proxy obeys. Empty for any other pod."""
    for container in manifest.pod["spec"]["containers"]:
        if (profile := profile_of(container)).program == "kube-proxy":
            flags = flags_of(container, profile.program) or {}
            ignored = profile.ignored(flags)
            return {name: values for name, values in flags.items() if name not in ignored}
    return {}


_RULES: dict[Skip, Callable[[Flags, Flags, NodeNetwork], str]] = {
    Skip.NODEPORTS: _nodeport_addresses,
    Skip.HOSTNAME: _hostname_override,
    Skip.CLUSTER_CIDR: _cluster_cidr,
}
