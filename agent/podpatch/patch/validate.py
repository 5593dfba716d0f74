"""Validates the pod that patches produce. A problem that the provider's file already has is not reported."""

import posixpath
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby, pairwise
from typing import Any

from podpatch.errors import Refusal, did_you_mean
from podpatch.manifest.compare import changed_keys
from podpatch.manifest.pod import PodDict
from podpatch.manifest.schema import SCHEMA_VERSION
from podpatch.manifest.shape import Problem
from podpatch.manifest.validate import new_problems
from podpatch.patch.etcd import refuse_irreversible_changes
from podpatch.patch.fields import FieldAddress, ItemKey, address_of, value_at
from podpatch.patch.file_checks import file_problems
from podpatch.patch.files import VOLUME, lost_files
from podpatch.patch.flags import read_flags
from podpatch.patch.lint import flag_warnings
from podpatch.patch.risks import has_no_program, pod_risks, replaced_command_warnings, unmounted_paths
from podpatch.patch.steps import Step, last_to_change
from podpatch.patch.target import (
    CONTAINER_LISTS,
    all_containers,
    flags_of,
    image_for,
    mount_holding,
    mounts_by_path,
    program_for,
)
from podpatch.patch.versions import Version
from podpatch.programs.command.invocation import programs_run, runs_program_twice
from podpatch.programs.command.words import COMMAND_FIELDS
from podpatch.programs.images import image_version
from podpatch.programs.profiles import executable_of, profile_of
from podpatch.programs.validation import validate_flags
from podpatch.programs.values import last

# Finding the line behind a warning can take as long as applying the patches, so it is done only for the first few.
MAX_WARNINGS_WITH_LINE = 10


def validate_steps(steps: Sequence[Step], version: Version | None) -> tuple[str, ...]:
    """The warnings, or a Refusal for the first error. `version` overrides the image's."""
    refuse_irreversible_changes(steps)
    warnings = list(_pod_problems(steps, version))
    for name in all_containers(steps[-1].after):
        warnings += _flag_problems(steps, name, version)
    for index, risk in enumerate(pod_risks(steps[0].before, steps[-1].after)):
        if index >= MAX_WARNINGS_WITH_LINE and not risk.error:
            warnings.append(str(Refusal(risk.cause, risk.fix)))
            continue
        step = last_to_change(steps, partial(value_at, address=risk.address))
        warnings.append(step.patch.warning(risk.cause, risk.fix, *step.path_for_field(risk.address), error=risk.error))
    for step in steps:
        if step.path == ("flags",):
            warnings += _flags_warnings(step)
        elif step.path == ("files",):
            warnings += _files_problems(step, steps[-1].after)
    for patch, own_steps in groupby(steps, lambda step: step.patch):
        warnings += replaced_command_warnings(patch, next(own_steps).before)
    _refuse_lost_files(steps)
    return tuple(dict.fromkeys(warnings))


def _pod_problems(steps: Sequence[Step], version: Version | None) -> Iterator[str]:
    base, pod = steps[0].before, steps[-1].after
    # The kubelet's version is guessed from the image's, if that is one of Kubernetes' own and so begins with 1.
    running = version or image_version(image_for(base, steps[0].patch)) or ()
    minor = running[:2] if (1, 0) <= running < (2,) else None
    for index, problem in enumerate(new_problems(base, pod, minor)):
        is_warning = problem.unknown_field and minor and minor > SCHEMA_VERSION
        if index >= MAX_WARNINGS_WITH_LINE and is_warning:
            yield str(Refusal(problem.cause, problem.fix))
            continue
        address = address_of(pod, problem.path)
        step = last_to_change(steps, partial(_field_state, problem, address, base, minor))
        fix = _misspelt_container(base, address) or problem.fix
        yield step.patch.warning(problem.cause, fix, *step.path_for_field(address), error=not is_warning)


def _field_state(problem: Problem, address: FieldAddress, base: PodDict, minor: Version | None, pod: PodDict) -> object:
    """Whether the field has the problem, and its value. Both count: removing a volume breaks an unchanged mount."""
    found = new_problems(base, pod, minor)
    broken = any(address_of(pod, other.path) == address and other.fix == problem.fix for other in found)
    return broken, (value_at(pod, address) if len(address) == len(problem.path) else None)


def _misspelt_container(base: PodDict, address: FieldAddress) -> str:
    """A merge adds a container whose name it doesn't know, and the new one then lacks an image."""
    known = all_containers(base)
    if len(address) == 3 and address[1] in CONTAINER_LISTS and isinstance(item := address[2], ItemKey):
        near = "" if item.key in known else did_you_mean(item.key, known)
        return near and f"A merge adds a container that has a new name. {near}"
    return ""


def _flag_problems(steps: Sequence[Step], name: str, version: Version | None) -> Iterator[str]:
    old, new = (all_containers(pod).get(name, {}) for pod in (steps[0].before, steps[-1].after))
    if _flag_inputs(old) == _flag_inputs(new):
        return
    profile = profile_of(new)
    if executable_of(new) != profile.program or has_no_program(new):  # as for etcd-manager, which has no flag table
        return
    program = program_for(name, (step.patch for step in steps))
    with suppress(Refusal):  # a patch's `program` may name a wrapper, whose flags are not in the table either
        if program and programs_run(new, [profile.program]):
            program = profile.program
    last_step = last_to_change(steps, lambda pod: _flag_inputs(all_containers(pod).get(name, {})))
    before = flags_of(old, program)
    try:
        after = read_flags(new, program)
    except Refusal as unreadable:
        refusal = last_step.patch.refusal(unreadable.cause, unreadable.fix, *last_step.path_for_flag(""))
        if before is not None and profile.sync_metrics:  # the built-in check needs the flags
            raise refusal from None
        if any(old.get(field) != new.get(field) for field in COMMAND_FIELDS):
            yield str(refusal)
        return
    if after == before and last_step.path != ("flags",) and (field := _field_ignored_by_shell(old, new)):
        cause = f"this changes the container's {field}, but not {profile.program}'s flags"
        yield last_step.patch.warning(cause, "To set a flag, use 'flags'.", *last_step.path_for_flag(""))
    # `version` is that of Kubernetes, which says nothing about etcd's.
    if not version or not profile.program.startswith("kube-"):
        version = image_version(str(new.get("image")))
    old_container = {} if before is None else old
    before = before or {}
    found = validate_flags(profile, before, after, version, (old_container, new))
    dropped = [flag for flag in profile.one_way_flags if last(before, flag) and not last(after, flag)]
    found += (*map(profile.one_way_warning, dropped), *unmounted_paths(old, new, before, after))
    changed_by = _last_to_change_each_flag(steps, name, program) if found else {}
    for index, finding in enumerate(found):
        step = changed_by.get(finding.flags[0], last_step)
        skip_search = step.operations and index >= MAX_WARNINGS_WITH_LINE and not finding.error
        path = step.path if skip_search else step.path_for_flag(finding.flags[0])
        yield step.patch.warning(finding.cause, finding.fix, *path, error=finding.error)


def _last_to_change_each_flag(steps: Sequence[Step], name: str, program: str | None) -> dict[str, Step]:
    pods = [steps[0].before, *(step.after for step in steps)]
    flags = pairwise(flags_of(all_containers(pod).get(name), program) or {} for pod in pods)
    return {flag: step for step, (old, new) in zip(steps, flags, strict=True) for flag in changed_keys(old, new)}


def _field_ignored_by_shell(old: dict[str, Any], new: dict[str, Any]) -> str:
    """Which field got arguments that `sh -c SCRIPT` would not pass on: args, the end of command, or neither."""
    before, after = old.get("command") or [], new.get("command") or []
    if before == after:
        return "args" if old.get("args") != new.get("args") else ""
    return "command" if after[: len(before)] == before else ""


def _flag_inputs(container: dict[str, Any]) -> list[Any]:
    """All that the validation of flags depends on."""
    return [container.get(field) for field in (*COMMAND_FIELDS, "env", "volumeMounts")]


def _flags_warnings(step: Step) -> Iterator[str]:
    container = all_containers(step.after)[step.container]
    yield from flag_warnings(step.patch, profile_of(container))
    # A node that takes another branch of the script would pass its check without the flags.
    if runs_program_twice(container, step.patch.program):
        cause = f"the script of container {step.container!r} runs its program in more places than the one edited"
        fix = "If the others need the flags too, replace the script as a whole, with merge or jsonPatch."
        yield step.patch.warning(cause, fix, "flags" if step.patch.flags else "flagItems")


def _refuse_lost_files(steps: Sequence[Step]) -> None:
    if (lost := lost_files(steps[-1].after)) and not lost_files(steps[0].before):
        step = last_to_change(steps, lost_files)
        cause = f"this takes the file {lost[0]} out of the volume {VOLUME}"
        raise step.patch.refusal(cause, "Leave its items alone. A file's mode goes under 'files'.", *step.path)


def _files_problems(step: Step, result: PodDict) -> Iterator[str]:
    container = all_containers(result).get(step.container, {})
    yield from file_problems(step.patch, profile_of(container), flags_of(container, step.patch.program) or {})
    mounts = mounts_by_path(all_containers(step.after)[step.container])
    for path in step.patch.files:
        mount = mount_holding(mounts, posixpath.dirname(path))
        if mount.get("name") == VOLUME:
            cause = f"{path} can't be a file, since {mount['mountPath']} is a file too"
            raise step.patch.refusal(cause, "Give each file its own whole path.", "files", path)
        if mount.get("readOnly"):
            cause = f"{path} lies in the read-only mount {mount['mountPath']}"
            fix = "The container starts only if a file of that name is there already. Choose another folder."
            yield step.patch.warning(cause, fix, "files", path)
