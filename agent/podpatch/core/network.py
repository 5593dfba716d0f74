"""What the cluster says about a node's network, which kube-proxy's flags and rules must agree with."""

from collections.abc import Mapping
from typing import Any, Self

from msgspec import Struct

# kube-proxy answers 503 at /healthz on a node with this taint, so that load balancers drain it.
AUTOSCALER_TAINT = "ToBeDeletedByClusterAutoscaler"


class NodeNetwork(Struct, frozen=True, omit_defaults=True):
    """A field is empty if it is not known, as on a machine with no cluster."""

    name: str = ""
    addresses: tuple[str, ...] = ()
    pod_cidrs: tuple[str, ...] = ()
    deleting: bool = False

    @classmethod
    def of(cls, node: Mapping[str, Any]) -> Self:
        spec, addresses = node.get("spec") or {}, (node.get("status") or {}).get("addresses") or ()
        tainted = any(taint["key"] == AUTOSCALER_TAINT for taint in spec.get("taints") or ())
        return cls(
            name=node["metadata"].get("name", ""),
            addresses=tuple(entry["address"] for entry in addresses if entry["type"] in ("InternalIP", "ExternalIP")),
            pod_cidrs=tuple(spec.get("podCIDRs") or ()),
            deleting=tainted or bool(node["metadata"].get("deletionTimestamp")),
        )


class ServicePort(Struct, frozen=True):
    """A TCP port of a Service that exists already."""

    service: str  # namespace/name
    port: int
    cluster_ip: str = ""  # empty for a NodePort, which is at the node's own address
