"""Changes that are known to do harm on this node, with no need to try them."""

from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

from podpatch.core.cluster_view import ClusterView
from podpatch.core.pod.blocker import Blocker
from podpatch.core.pod.desired import Desired
from podpatch.core.pod.lifetime import lifetime_problem
from podpatch.core.pod.network_flags import network_problem
from podpatch.core.pod.restart import Restart
from podpatch.core.report import State
from podpatch.manifest.pod import Manifest
from podpatch.manifest.quantity import parse_quantity


def not_admitted(restart: Restart) -> Blocker | None:
    """The kubelet stops the old pod before it finds that it can't admit the new one."""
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
    sidecars = [container for container in init if container.get("restartPolicy") == "Always"]
    together = [*spec["containers"], *sidecars]
    total = sum((_request(container, resource) for container in together), Decimal())
    pod_level = parse_quantity(_section(spec, "requests").get(resource)) or Decimal()
    return max(total, pod_level, *(_request(container, resource) for container in init))


def _request(container: Mapping[str, Any], resource: str) -> Decimal:
    """A limit with no request is the request too."""
    values = _section(container, "limits") | _section(container, "requests")
    return parse_quantity(values.get(resource)) or Decimal()


def _section(owner: Mapping[str, Any], name: str) -> dict[str, Any]:
    return dict((owner.get("resources") or {}).get(name) or {})


def wrong_network(restart: Restart) -> Blocker | None:
    """Some of kube-proxy's flags must agree with the node's name and addresses. That needs no restart to find out."""
    candidate = restart.candidate
    # With --no-verify the folder may be another machine's.
    if not (candidate.change and restart.config.verify):
        return None
    accepted = accepted_manifests(restart.desired)
    problem = network_problem(candidate.manifest, accepted, restart.config.cluster.network, candidate.health.skip)
    return Blocker(State.REFUSED, f"{problem}.") if problem else None


def accepted_manifests(desired: Desired) -> list[Manifest]:
    """The provider's, and then the one with the patches that this node has verified, if there are any."""
    return [desired.base.manifest, *([desired.last_good.manifest] if desired.verified_change else [])]


def stays_down(restart: Restart) -> Blocker | None:
    """A patch may not let the pod stop for good: podpatch knows a late crash by the restart that follows it."""
    candidate = restart.candidate
    problem = lifetime_problem(candidate.manifest, accepted_manifests(restart.desired), candidate.health.skip)
    return Blocker(State.REFUSED, f"{problem}.") if problem and candidate.change else None
