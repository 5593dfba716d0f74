"""Changes to a pod's spec that the kubelet takes, but that may cost the node its pod or a workload."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

REQUESTS_FIX = "A full node evicts a workload to make room."

_PLACEMENT = ("nodeSelector", "nodeName", "affinity", "tolerations", "os", "runtimeClassName")


class Risk(NamedTuple):
    field: str
    cause: str
    fix: str


def spec_risks(changed: Mapping[str, Any]) -> Iterator[Risk]:
    """`changed` holds the new value of each field that changes, None where it is removed."""
    for field, value in changed.items():
        if field in _PLACEMENT:
            fix = "A node that doesn't fit stops the old pod and starts no new one. To choose nodes, use 'nodes'."
            yield Risk(field, f"spec.{field} changes where the pod may run", fix)
        elif field == "hostNetwork" and not value:
            fix = "There kube-proxy serves no node and is rolled back, and another pod's probes are out of reach."
            yield Risk(field, "this takes the pod off the host's network", fix)
        elif field == "restartPolicy" and value not in (None, "", "Always"):
            fix = "podpatch knows a crash by its restart, and would miss one that no probe shows."
            yield Risk(field, "with this restartPolicy, the pod may stay down once it exits", fix)
        elif field == "activeDeadlineSeconds" and value:
            yield Risk(field, "this deadline stops the pod for good", "After the soak, nothing rolls that back.")
