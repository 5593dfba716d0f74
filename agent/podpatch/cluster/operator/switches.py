"""The operator's writes: to annotations and taints, which Git does not own, so Argo CD and Flux leave them alone."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from typing import TypeVar

from podpatch.cluster.transport.api import LEASE, LEASES, Api, Json, node_path
from podpatch.cluster.transport.errors import Conflict, NoRights, NotFound
from podpatch.errors import Refusal
from podpatch.names import NAME, RESUMED_ANNOTATION, SWITCH_ANNOTATION

T = TypeVar("T")
Changes = Mapping[str, str | None]  # None removes an annotation

ATTEMPTS = 10
AT_ONCE = 16


def resuming() -> Changes:
    return {SWITCH_ANNOTATION: None, RESUMED_ANNOTATION: datetime.now(UTC).isoformat()}


def annotate_node(api: Api, node: str, changes: Changes) -> None:
    api.patch(node_path(node), {"metadata": {"annotations": changes}})


def annotate_lease(api: Api, changes_for: Callable[[Mapping[str, str]], Changes]) -> None:
    """The Lease is made if no agent has needed it yet."""

    def write() -> None:
        if lease := api.find(LEASE):
            api.patch(LEASE, _as_of(lease, {"annotations": changes_for(lease["metadata"].get("annotations", {}))}))
            return
        annotations = {key: value for key, value in changes_for({}).items() if value is not None}
        metadata = {"name": NAME, "labels": {"app.kubernetes.io/name": NAME}, "annotations": annotations}
        api.create(LEASES, {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": {}})

    _despite_conflicts(write)


def lift_taint(api: Api, name: str, key: str) -> None:
    def write() -> None:
        node = api.get(node_path(name))
        taints = node.get("spec", {}).get("taints", [])
        if (others := [it for it in taints if it["key"] != key]) != taints:
            api.patch(node_path(name), _as_of(node, {}) | {"spec": {"taints": others or None}})

    _despite_conflicts(write)


def on_each(nodes: Iterable[str], act: Callable[[str], T]) -> Iterator[tuple[str, T | Refusal]]:
    """One node's failure does not stop the rest, but missing rights do. A node that has left is passed over."""

    def attempt(node: str) -> tuple[str, T | Refusal]:
        try:
            return node, act(node)
        except NoRights:
            raise
        except Refusal as refusal:
            return node, refusal

    pool = ThreadPoolExecutor(AT_ONCE)
    try:
        yield from (it for it in pool.map(attempt, nodes) if not isinstance(it[1], NotFound))
    finally:
        pool.shutdown(cancel_futures=True)


def _as_of(obj: Json, metadata: Json) -> Json:
    return {"metadata": {"resourceVersion": obj["metadata"]["resourceVersion"], **metadata}}


def _despite_conflicts(write: Callable[[], None]) -> None:
    for _ in range(ATTEMPTS - 1):
        try:
            return write()
        except Conflict:
            continue
    return write()
