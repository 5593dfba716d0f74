"""Whether the DaemonSet should run on a node. Where it should, a node without an agent is a fault."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct

from podpatch.patch.selector import Requirement

# GKE admits no hostPath pod on these nodes, whatever the DaemonSet selects.
AUTOPILOT_LABEL = "cloud.google.com/autopilot-managed-node"
_OPERATORS = {"In": "in", "NotIn": "notin", "Exists": "exists", "DoesNotExist": "absent", "Lt": "<", "Gt": ">"}


class Taint(Struct, frozen=True):
    key: str
    effect: str
    value: str = ""


def belongs_on(pod_spec: Mapping[str, Any], name: str, labels: Mapping[str, str], taints: Sequence[Taint]) -> bool:
    if AUTOPILOT_LABEL in labels or not pod_spec.get("nodeSelector", {}).items() <= labels.items():
        return False
    affinity = pod_spec.get("affinity", {}).get("nodeAffinity", {})
    required = affinity.get("requiredDuringSchedulingIgnoredDuringExecution")
    if required and not any(_term_matches(term, name, labels) for term in required["nodeSelectorTerms"]):
        return False
    # The node.kubernetes.io taints mark a node that is in trouble, which is not one that was left out on purpose.
    barriers = [
        taint
        for taint in taints
        if taint.effect != "PreferNoSchedule" and not taint.key.startswith("node.kubernetes.io/")
    ]
    return all(
        any(_tolerates(toleration, taint) for toleration in pod_spec.get("tolerations", ())) for taint in barriers
    )


def _term_matches(term: Mapping[str, Any], name: str, labels: Mapping[str, str]) -> bool:
    tests = [(requirement, labels.get(requirement["key"])) for requirement in term.get("matchExpressions", ())]
    tests += [(requirement, name) for requirement in term.get("matchFields", ())]
    return bool(tests) and all(
        Requirement(
            requirement["key"], _OPERATORS[requirement["operator"]], frozenset(requirement.get("values", ()))
        ).holds(value)
        for requirement, value in tests
    )


def _tolerates(toleration: Mapping[str, Any], taint: Taint) -> bool:
    return (
        toleration.get("key", taint.key) == taint.key
        and toleration.get("effect", taint.effect) == taint.effect
        and (toleration.get("operator") == "Exists" or toleration.get("value", "") == taint.value)
    )
