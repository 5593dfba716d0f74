"""What the kubelet would refuse or drop. Its own answer to a bad file is to stop the pod without a word."""

import re
from collections import Counter
from typing import Any, NamedTuple

from podpatch.manifest.compare import Path
from podpatch.manifest.pod import Pod
from podpatch.manifest.rules import reference_faults, rule_faults
from podpatch.manifest.schema import path_text
from podpatch.manifest.shape import Fault, check_shape

_INDEX = re.compile(r"\[\d+\]")


class Problem(NamedTuple):
    path: Path
    cause: str  # starts with the path
    fix: str
    unknown_field: bool = False  # dropped, not refused; and a newer Kubernetes may know it


def problems(pod: Pod, minor: tuple[int, ...] | None = None) -> list[Problem]:
    typed, faults = check_shape(pod, minor)
    # A value of the wrong type is left out of `typed`: that it is missing there is no second problem.
    mistyped = {fault.path for fault in faults}
    for fault in rule_faults({"spec": {}, **typed}):
        path = fault.path
        limit = (*path[:-2], "limits", path[-1])
        if not any(path[:length] in mistyped for length in range(len(path) + 1)) and limit not in mistyped:
            faults.append(fault)
    return _described(pod, faults)


def new_problems(base: Pod, pod: Pod, minor: tuple[int, ...] | None = None) -> list[Problem]:
    """Only what the change brings. What the provider's file already has passes, even if it moves within a list."""
    found = problems(pod, minor)
    inherited = Counter(_INDEX.sub("", problem.cause) for problem in (problems(base, minor) if found else ()))
    fresh = _described(pod, _renamings(base, pod))
    for problem in found:
        inherited[key := _INDEX.sub("", problem.cause)] -= 1
        if inherited[key] < 0:
            fresh.append(problem)
    return fresh


def shape_problems(fragment: Pod) -> list[Problem]:
    """Names and types only, for a merge patch with no manifest at hand. Directives and nulls pass."""
    return _described(fragment, check_shape(fragment, is_patch=True)[1])


def reference_problems(fragment: Pod) -> list[Problem]:
    """Where a merge patch refers to an API object."""
    return _described(fragment, list(reference_faults(fragment)))


def _renamings(base: Pod, pod: Pod) -> list[Fault]:
    def identity(of: Any) -> dict[Path, Any]:
        metadata = of["metadata"] if isinstance(of.get("metadata"), dict) else {}
        return {
            ("apiVersion",): of.get("apiVersion"),
            ("kind",): of.get("kind"),
            ("metadata", "name"): metadata.get("name"),
            ("metadata", "namespace"): metadata.get("namespace") or "default",
        }

    before, fix = identity(base), "A patch can't rename the pod: leave it as it is."
    return [Fault(path, "can't be changed", fix) for path, value in identity(pod).items() if value != before[path]]


def _described(pod: Pod, faults: list[Fault]) -> list[Problem]:
    return [Problem(f.path, f"{path_text(pod, f.path) or 'the pod'} {f.cause}", f.fix, f.unknown_field) for f in faults]
