"""What the kubelet would refuse or drop. Given a bad file, it stops the pod and reports no event."""

import re
from collections import Counter
from collections.abc import Iterable

from podpatch.manifest.pod import PodDict
from podpatch.manifest.rules import api_references, rule_problems
from podpatch.manifest.schema import path_text
from podpatch.manifest.shape import Problem, check_shape


def problems(pod: PodDict, minor: tuple[int, ...] | None = None) -> list[Problem]:
    well_typed, found = check_shape(pod, minor)
    # A value of the wrong type is left out of `well_typed`. It must not be reported a second time, as missing.
    mistyped = {problem.path for problem in found}
    for problem in rule_problems({"spec": {}, **well_typed}):
        path = problem.path
        limit = (*path[:-2], "limits", path[-1])
        is_in_mistyped = any(path[:length] in mistyped for length in range(len(path) + 1))
        if not is_in_mistyped and limit not in mistyped:
            found.append(problem)
    return _described(pod, found)


def new_problems(base: PodDict, pod: PodDict, minor: tuple[int, ...] | None = None) -> list[Problem]:
    """The problems that the provider's file does not already have, even at another position in a list."""
    found = problems(pod, minor)
    inherited = Counter(map(_without_indexes, problems(base, minor) if found else ()))
    fresh = []
    for problem in found:
        key = _without_indexes(problem)
        inherited[key] -= 1
        if inherited[key] < 0:
            fresh.append(problem)
    return fresh


def shape_problems(fragment: PodDict) -> list[Problem]:
    """Checks only field names and types, so it suits a merge patch too: directives and nulls are allowed."""
    return _described(fragment, check_shape(fragment, is_patch=True)[1])


def reference_problems(fragment: PodDict) -> list[Problem]:
    return _described(fragment, api_references(fragment))


def _without_indexes(problem: Problem) -> str:
    return re.sub(r"\[\d+\]", "", problem.cause)


def _described(pod: PodDict, found: Iterable[Problem]) -> list[Problem]:
    """The problems, each with its field's path in front of its cause."""
    return [problem._replace(cause=f"{path_text(pod, problem.path) or 'the pod'} {problem.cause}") for problem in found]
