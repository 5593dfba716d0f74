"""Whether the DaemonSet is meant to run on a node. Where it is, a node without an agent is a fault."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct

# GKE admits no hostPath pod on these nodes, whatever the DaemonSet selects.
AUTOPILOT_LABEL = "cloud.google.com/autopilot-managed-node"


class Taint(Struct, frozen=True):
    key: str
    effect: str
    value: str = ""


def belongs_on(pod_spec: Mapping[str, Any], name: str, labels: Mapping[str, str], taints: Sequence[Taint]) -> bool:
    if AUTOPILOT_LABEL in labels or not pod_spec.get("nodeSelector", {}).items() <= labels.items():
        return False
    required = (
        pod_spec.get("affinity", {}).get("nodeAffinity", {}).get("requiredDuringSchedulingIgnoredDuringExecution")
    )
    if required and not any(_term_holds(term, name, labels) for term in required["nodeSelectorTerms"]):
        return False
    # The node.kubernetes.io taints tell of a node's trouble, and a node in trouble is not one that was left out.
    barriers = [it for it in taints if it.effect != "PreferNoSchedule" and not it.key.startswith("node.kubernetes.io/")]
    return all(any(_tolerates(it, taint) for it in pod_spec.get("tolerations", ())) for taint in barriers)


def _term_holds(term: Mapping[str, Any], name: str, labels: Mapping[str, str]) -> bool:
    verdicts = [_holds(it, labels.get(it["key"])) for it in term.get("matchExpressions", ())]
    verdicts += [_holds(it, name) for it in term.get("matchFields", ())]
    return bool(verdicts) and all(verdicts)


def _holds(requirement: Mapping[str, Any], value: str | None) -> bool:
    operator: str = requirement["operator"]
    values = requirement.get("values", ())
    if operator in ("In", "NotIn"):
        return (value in values) == (operator == "In")
    if operator in ("Exists", "DoesNotExist"):
        return (value is not None) == (operator == "Exists")
    try:
        return int(value or "") > int(values[0]) if operator == "Gt" else int(value or "") < int(values[0])
    except ValueError:
        return False


def _tolerates(toleration: Mapping[str, Any], taint: Taint) -> bool:
    return (
        toleration.get("key", taint.key) == taint.key
        and toleration.get("effect", taint.effect) == taint.effect
        and (toleration.get("operator") == "Exists" or toleration.get("value", "") == taint.value)
    )
