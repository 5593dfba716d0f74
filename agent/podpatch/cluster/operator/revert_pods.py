"""Cleans nodes whose agent is gone, with a pod on each that runs `podpatch revert --forget`."""

import contextlib
import math
import time
from collections.abc import Iterator, Sequence

from podpatch.cluster.operator.leftovers import NAMESPACE, NAMESPACE_SECONDS
from podpatch.cluster.operator.polling import looks, until
from podpatch.cluster.transport.api import PODS, Api, Json
from podpatch.cluster.transport.errors import ApiFailure, Conflict
from podpatch.core.fleet import removal
from podpatch.errors import Refusal
from podpatch.install.objects import Settings, install_objects
from podpatch.names import NAME

_VISITORS = {"labelSelector": f"app.kubernetes.io/name={removal.VISITOR}"}


def stock(kind: str) -> Json:
    return next(it for it in install_objects((), Settings()) if it["kind"] == kind)


def visit(api: Api, nodes: Sequence[str], pod_spec: Json, image: str, force: bool) -> Iterator[tuple[str, str]]:
    """Each node, with what went wrong there or nothing. A tenth go at a time, since each loses its pod for a moment."""
    _prepare_namespace(api)
    at_once = max(1, len(nodes) // 10)
    due = list(reversed(nodes))
    under_way: dict[str, tuple[str, float]] = {}  # by pod: its node and its deadline

    limit = (math.ceil(len(nodes) / at_once) + 1) * (removal.REVERT_SECONDS + 60)  # reached only in an outage
    for pods in looks(lambda: {it["metadata"]["name"]: it for it in api.list(PODS, query=_VISITORS)}, limit):
        for name, (node, deadline) in list(under_way.items()):
            outcome = removal.visit_outcome(pods[name]) if name in pods else "the pod that would revert it was deleted"
            if outcome is None and time.monotonic() >= deadline:
                outcome = "the pod that would revert it did not finish in time"
            if outcome is not None:
                del under_way[name]
                api.delete(f"{PODS}/{name}", query={"gracePeriodSeconds": 0})
                yield node, outcome
        while due and len(under_way) < at_once:
            node = due.pop()
            try:
                pod = api.create(PODS, removal.visitor(pod_spec, image, node, force))
            except ApiFailure as failure:
                yield node, str(failure)
            else:
                under_way[pod["metadata"]["name"]] = node, time.monotonic() + removal.REVERT_SECONDS
        if not under_way:
            return


def _prepare_namespace(api: Api) -> None:
    """`kubectl delete -f` and `helm uninstall` take the namespace too, and it may still be on its way out."""
    if not until(lambda: "deletionTimestamp" not in (api.find(NAMESPACE) or {}).get("metadata", {}), NAMESPACE_SECONDS):
        raise Refusal(f"the namespace {NAME} is stuck terminating", f"`kubectl describe namespace {NAME}` says why.")
    if api.find(NAMESPACE) is None:
        api.create(NAMESPACE.rpartition("/")[0], stock("Namespace"))
    with contextlib.suppress(Conflict):  # a pod is refused until its account exists
        api.create(f"{NAMESPACE}/serviceaccounts", {"metadata": {"name": "default"}})
