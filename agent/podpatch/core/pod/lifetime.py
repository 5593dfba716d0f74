"""Fields with which a pod passes every check now, and later stops for good with no restart to show it."""

from collections.abc import Collection, Sequence

from podpatch.manifest.pod import Manifest
from podpatch.patch.health import Skip


def lifetime_problem(patched: Manifest, accepted: Sequence[Manifest], skip: Collection[Skip]) -> str:
    """Why a node refuses `patched`, or "". What one of the `accepted` manifests has too is not held against it."""
    known = {problem for manifest in accepted for problem in _problems(manifest)}
    problem = next((found for found in _problems(patched) if found not in known), "")
    return f"{problem}. {Skip.RESTARTS.hint}" if problem and Skip.RESTARTS not in skip else ""


def _problems(manifest: Manifest) -> list[str]:
    spec, problems = manifest.pod["spec"], []
    if (policy := spec.get("restartPolicy") or "Always") != "Always":
        problems.append(f"with restartPolicy: {policy}, the pod may stay down once it exits")
    if seconds := spec.get("activeDeadlineSeconds"):
        problems.append(f"activeDeadlineSeconds: {seconds} would stop the pod for good")
    return problems
