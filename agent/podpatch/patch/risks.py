"""Warnings about changes to a pod that the kubelet accepts, but that may cost the node its pod or a workload."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from podpatch.manifest.pod import Pod
from podpatch.manifest.quantity import parse_quantity
from podpatch.patch.fields import Address, Item, get, mappings
from podpatch.patch.target import CONTAINER_LISTS, all_containers

_PLACEMENT = (
    lambda value: True,
    "spec.{} changes where the pod may run",
    "A node that doesn't fit stops the old pod and starts no new one. To choose nodes, use 'nodes'.",
)
# For a field of the spec: which new values are risky, the cause and the fix.
_SPEC_RISKS: dict[str, tuple[Callable[[Any], bool], str, str]] = {
    **dict.fromkeys(("nodeSelector", "nodeName", "affinity", "tolerations", "os", "runtimeClassName"), _PLACEMENT),
    "hostNetwork": (
        lambda value: not value,
        "this takes the pod off the host's network",
        "There kube-proxy serves no node and is rolled back, and another pod's probes are out of reach.",
    ),
    "restartPolicy": (
        lambda value: value not in (None, "", "Always"),
        "with this restartPolicy, the pod may stay down once it exits",
        "podpatch detects a crash by the restart that follows, and would miss one that no probe shows.",
    ),
    "activeDeadlineSeconds": (bool, "this deadline stops the pod for good", "After the soak, nothing rolls that back."),
}


class PodRisk(NamedTuple):
    address: Address
    cause: str
    fix: str


def pod_risks(before: Pod | None, after: Pod) -> Iterator[PodRisk]:
    """With no manifest, `before` is None and `after` is a merge patch."""
    known = all_containers(before or {})
    for kind in CONTAINER_LISTS:
        for container in mappings(after, "spec", kind):
            name = str(container.get("name"))
            for risk in _requests(known.get(name, {}) if before else None, container):
                yield risk._replace(address=("spec", kind, Item(name), *risk.address))
    old, new = get(before, "spec") or {}, get(after, "spec") or {}
    for field in old | new:
        if field in _SPEC_RISKS and (before is None or (old.get(field) or None) != (new.get(field) or None)):
            is_risky, cause, fix = _SPEC_RISKS[field]
            if is_risky(new.get(field)):
                yield PodRisk(("spec", field), cause.format(field), fix)


def _requests(old: dict[str, Any] | None, new: dict[str, Any]) -> Iterator[PodRisk]:
    fix = "A full node evicts a workload to make room."
    if old is None:
        if get(new, "resources", "requests"):
            yield PodRisk(("resources", "requests"), "this may raise the pod's requests", fix)
        return
    for resource, (side, amount) in _requested(new).items():
        was = _requested(old).get(resource, ("", 0))[1]
        if (parse_quantity(amount) or 0) > (parse_quantity(was) or 0):
            cause = f"this raises {new.get('name')}'s {resource} request from {was} to {amount}"
            yield PodRisk(("resources", side, resource), cause, fix)


def _requested(container: dict[str, Any]) -> dict[str, tuple[str, Any]]:
    """Each resource's request, and whether it is under requests or limits: a limit with no request is one."""
    sides = [(side, get(container, "resources", side)) for side in ("limits", "requests")]
    return {key: (side, it[key]) for side, it in sides if isinstance(it, dict) for key in it if it[key] is not None}
