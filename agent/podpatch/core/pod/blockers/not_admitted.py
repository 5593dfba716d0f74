"""The kubelet stops the old pod before it finds that it can't admit the new one."""

from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

from podpatch.core.cluster_view import ClusterView
from podpatch.core.pod.blocker import Blocker
from podpatch.core.pod.gate import BlockerRule, Restart, RestartKind
from podpatch.core.report import State
from podpatch.manifest.quantity import parse_quantity


def check(restart: Restart) -> Blocker | None:
    # An error that the provider's own pod has too is not held against a patch.
    before = set(_admission_errors(restart.desired.provider.manifest.pod["spec"], restart.config.cluster))
    for error in _admission_errors(restart.candidate.manifest.pod["spec"], restart.config.cluster):
        if restart.candidate.change and error not in before:
            fix = "Fix the patch, or limit it to other nodes with `nodes`."
            return Blocker(State.REFUSED, f"the kubelet would not admit the pod: {error}. {fix}")
    return None


def _admission_errors(spec: Mapping[str, Any], cluster: ClusterView) -> Iterator[str]:
    for key, value in (spec.get("nodeSelector") or {}).items():
        if cluster.labels is not None and cluster.labels.get(key) != value:
            yield f"its nodeSelector asks for {key}={value}, and this node has no such label"
    for resource, available in (cluster.allocatable or {}).items():
        if (requested := _pod_request(spec, resource)) > (parse_quantity(available) or 0):
            yield f"it requests {requested.normalize():f} {resource}, and this node can allocate only {available}"


def _pod_request(spec: Mapping[str, Any], resource: str) -> Decimal:
    """Containers and sidecars run together, and each other init container runs before them."""
    init = spec.get("initContainers") or []
    together = [*spec["containers"], *(it for it in init if it.get("restartPolicy") == "Always")]
    total = sum((_request(it, resource) for it in together), Decimal())
    pod_level = parse_quantity(_section(spec, "requests").get(resource)) or Decimal()
    return max(total, pod_level, *(_request(it, resource) for it in init))


def _request(container: Mapping[str, Any], resource: str) -> Decimal:
    """A limit with no request is the request too."""
    values = _section(container, "limits") | _section(container, "requests")
    return parse_quantity(values.get(resource)) or Decimal()


def _section(owner: Mapping[str, Any], name: str) -> dict[str, Any]:
    return dict((owner.get("resources") or {}).get(name) or {})


RULE = BlockerRule(50, {RestartKind.CHANGE}, check)
