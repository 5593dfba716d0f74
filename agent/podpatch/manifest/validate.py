"""What the kubelet would refuse or drop. Given a bad file, it stops the pod and reports no event."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

from podpatch.manifest.compare import Path
from podpatch.manifest.pod import Pod
from podpatch.manifest.rules import api_references, rule_problems
from podpatch.manifest.schema import path_text
from podpatch.manifest.shape import Problem, check_shape

__all__ = ["Problem", "new_problems", "problems", "reference_problems", "shape_problems"]

_INDEX = re.compile(r"\[\d+\]")


def problems(pod: Pod, minor: tuple[int, ...] | None = None) -> list[Problem]:
    typed, found = check_shape(pod, minor)
    # A value of the wrong type is left out of `typed`: that it is missing there is no second problem.
    mistyped = {problem.path for problem in found}
    for problem in rule_problems({"spec": {}, **typed}):
        path = problem.path
        limit = (*path[:-2], "limits", path[-1])
        if not any(path[:length] in mistyped for length in range(len(path) + 1)) and limit not in mistyped:
            found.append(problem)
    return _described(pod, found)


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
    """Names and types only, for a merge patch with no manifest. Directives and nulls pass."""
    return _described(fragment, check_shape(fragment, is_patch=True)[1])


def reference_problems(fragment: Pod) -> list[Problem]:
    return _described(fragment, api_references(fragment))


def _renamings(base: Pod, pod: Pod) -> list[Problem]:
    def identity(of: Any) -> dict[Path, Any]:
        metadata = of["metadata"] if isinstance(of.get("metadata"), dict) else {}
        return {
            ("apiVersion",): of.get("apiVersion"),
            ("kind",): of.get("kind"),
            ("metadata", "name"): metadata.get("name"),
            ("metadata", "namespace"): metadata.get("namespace") or "default",
        }

    before, fix = identity(base), "A patch can't rename the pod: leave it as it is."
    return [Problem(path, "can't be changed", fix) for path, value in identity(pod).items() if value != before[path]]


def _described(pod: Pod, found: Iterable[Problem]) -> list[Problem]:
    """With the path in front of each cause."""
    return [it._replace(cause=f"{path_text(pod, it.path) or 'the pod'} {it.cause}") for it in found]
