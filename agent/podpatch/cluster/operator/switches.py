"""The operator's writes. They go to annotations and taints, which Git does not own, so Argo CD and Flux keep them."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from typing import TypeVar

from msgspec.structs import replace

from podpatch.cluster.transport.api import LEASE, Api, Json, node_path
from podpatch.cluster.transport.errors import ApiFailure, Conflict, NoRights, NotFound
from podpatch.cluster.transport.own_objects import create_lease
from podpatch.core.rollout.annotations import Annotations
from podpatch.core.rollout.stops import A, AnnotationPatch
from podpatch.errors import Refusal
from podpatch.names import NAME

T = TypeVar("T")

ATTEMPTS = 10
AT_ONCE = 16
SELF_SUBJECT_REVIEWS = "/apis/authentication.k8s.io/v1/selfsubjectreviews"


def operator_action(api: Api, action: A) -> A:
    """Fills in who and when. A cluster that won't tell the user's name must not keep them from pausing."""
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
    try:
        user = api.create(SELF_SUBJECT_REVIEWS, review).get("status", {}).get("userInfo", {}).get("username", "")
    except ApiFailure:
        user = ""
    return replace(action, by=user, at=datetime.now(UTC))


def annotate_node(api: Api, node: str, patch: AnnotationPatch) -> None:
    api.patch(node_path(node), {"metadata": {"annotations": patch}})


def annotate_lease(api: Api, patch_for: Callable[[Annotations], AnnotationPatch]) -> None:
    """Creates the Lease if no agent has needed it yet."""

    def write() -> None:
        if lease := api.find(LEASE):
            api.patch(LEASE, _as_of(lease, annotations=patch_for(lease["metadata"].get("annotations", {}))))
            return
        annotations = {key: value for key, value in patch_for({}).items() if value is not None}
        create_lease(api, NAME, {}, annotations=annotations)

    _retry_on_conflict(write)


def remove_taint(api: Api, name: str, key: str) -> None:
    def write() -> None:
        node = api.get(node_path(name))
        taints = node.get("spec", {}).get("taints", [])
        if (others := [taint for taint in taints if taint["key"] != key]) != taints:
            api.patch(node_path(name), _as_of(node) | {"spec": {"taints": others or None}})

    _retry_on_conflict(write)


def on_each(names: Iterable[str], act: Callable[[str], T]) -> Iterator[tuple[str, T | Refusal]]:
    """One failure does not stop the rest, but missing rights do. An object that was deleted meanwhile is skipped."""

    def attempt(name: str) -> tuple[str, T | Refusal]:
        try:
            return name, act(name)
        except NoRights:
            raise
        except Refusal as refusal:
            return name, refusal

    pool = ThreadPoolExecutor(AT_ONCE)
    try:
        yield from (outcome for outcome in pool.map(attempt, names) if not isinstance(outcome[1], NotFound))
    finally:
        pool.shutdown(cancel_futures=True)


def _as_of(obj: Json, **metadata: object) -> Json:
    return {"metadata": {"resourceVersion": obj["metadata"]["resourceVersion"], **metadata}}


def _retry_on_conflict(write: Callable[[], None]) -> None:
    for _ in range(ATTEMPTS - 1):
        with suppress(Conflict):
            return write()
    return write()
