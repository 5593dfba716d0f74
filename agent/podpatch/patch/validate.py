"""Judging what patches have made of a pod. What the provider's file already has passes through."""

from collections.abc import Iterator, Sequence
from decimal import Decimal
from functools import partial
from typing import Any

from podpatch.errors import Refusal, did_you_mean
from podpatch.manifest.pod import Pod
from podpatch.manifest.quantity import parse_quantity
from podpatch.manifest.schema import SCHEMA_VERSION
from podpatch.manifest.validate import Problem, new_problems
from podpatch.patch import etcd
from podpatch.patch.conflicts import WORDS
from podpatch.patch.fields import Address, Item, address_of, find, get, mappings
from podpatch.patch.files import VOLUME
from podpatch.patch.flags import read_flags
from podpatch.patch.risks import REQUESTS_FIX, spec_risks
from podpatch.patch.steps import Step, last_to_change
from podpatch.patch.target import CONTAINER_LISTS, all_containers, flags_of, image_for, program_for
from podpatch.patch.versions import Version
from podpatch.programs.command.invocation import runs_elsewhere
from podpatch.programs.images import image_version
from podpatch.programs.kube_proxy import is_kube_proxy, judge_flags
from podpatch.programs.profiles import profile_of
from podpatch.programs.values import last


def judge(steps: Sequence[Step], version: Version | None) -> tuple[str, ...]:
    """The warnings, or a Refusal for the first error."""
    _guard_etcd(steps)
    found = (*_validate(steps, version), *_flags(steps, version), *_requests(steps), *_spec(steps))
    return tuple(dict.fromkeys((*found, *_one_way_flags(steps), *_other_runs(steps), *_files(steps))))


def _validate(steps: Sequence[Step], version: Version | None) -> Iterator[str]:
    base, pod = steps[0].before, steps[-1].after
    # Only Kubernetes' own images, whose versions begin with 1, tell what the kubelet beside them knows.
    running = version or image_version(image_for(base, steps[0].patch)) or ()
    minor = running[:2] if (1, 0) <= running < (2,) else None
    for problem in new_problems(base, pod, minor):
        address = address_of(pod, problem.path)
        step = last_to_change(steps, partial(_state_of, problem, address, base, minor))
        refusal = step.patch.refusal(problem.cause, _misspelt(base, address) or problem.fix, *step.key_for(address))
        if not (problem.unknown_field and minor and minor > SCHEMA_VERSION):
            raise refusal
        yield str(refusal)


def _state_of(problem: Problem, address: Address, base: Pod, minor: Version | None, pod: Pod) -> object:
    """A step is to blame if it wrote the field, or broke it from afar, as by removing a mount's volume."""
    found = new_problems(base, pod, minor)
    broken = any(address_of(pod, it.path) == address and it.fix == problem.fix for it in found)
    return broken, (find(pod, address)[1] if len(address) == len(problem.path) else None)


def _misspelt(base: Pod, address: Address) -> str:
    """A merge adds a container whose name it doesn't know, and the new one then lacks an image."""
    known = all_containers(base)
    if len(address) == 3 and address[1] in CONTAINER_LISTS and isinstance(item := address[2], Item):
        near = "" if item.label in known else did_you_mean(item.label, known)
        return near and f"A merge adds a container that has a new name. {near}"
    return ""


def _flags(steps: Sequence[Step], version: Version | None) -> Iterator[str]:
    before = all_containers(steps[0].before)
    for name, container in all_containers(steps[-1].after).items():
        old = before.get(name, {})
        if _words(old) == _words(container) or not is_kube_proxy(container):
            continue
        program = program_for(name, (step.patch for step in steps))
        was = flags_of(old or None, program)
        try:
            flags = read_flags(container, program)
        except Refusal as refusal:
            step = last_to_change(steps, partial(_words_in, name))
            placed = step.patch.refusal(refusal.cause, refusal.fix, *step.key_for_flag(""))
            if was is not None:
                raise placed from None
            yield str(placed)
            continue
        if flags == was and (field := _idle_words(old, container)):
            step = last_to_change(steps, partial(_words_in, name))
            cause = f"this changes the container's {field}, but not kube-proxy's flags"
            yield step.patch.warning(cause, "To set a flag, use 'flags'.", *step.key_for_flag(""))
        for finding in judge_flags(was or {}, flags, version or image_version(str(container.get("image")))):
            step = last_to_change(steps, partial(_flag_in, name, program, finding.flag))
            placed = step.patch.refusal(finding.cause, finding.fix, *step.key_for_flag(finding.flag))
            if finding.error:
                raise placed
            yield str(placed)


def _one_way_flags(steps: Sequence[Step]) -> Iterator[str]:
    """Removing one by name counts even if the manifest lacks it, since an earlier patch set may have added it."""
    before = all_containers(steps[0].before)
    for name, container in all_containers(steps[-1].after).items():
        program = program_for(name, (step.patch for step in steps))
        for flag, harm in profile_of(before.get(name, container)).one_way_flags.items():
            was, now = (last(flags_of(it, program) or {}, flag) for it in (before.get(name), container))
            naming = [it for it in steps if it.key == ("flags",) and it.container == name and flag in it.patch.flags]
            if not now and (was or naming):
                step = naming[-1] if naming else last_to_change(steps, partial(_flag_in, name, program, flag))
                yield step.patch.warning(f"this removes the flag '{flag}'", harm, *step.key_for_flag(flag))


def _idle_words(old: dict[str, Any], new: dict[str, Any]) -> str:
    """The field with changes that a shell line would not pass on: args, or items after the last of command."""
    before, after = old.get("command") or [], new.get("command") or []
    if before == after:
        return "args"
    return "command" if after[: len(before)] == before else ""


def _words(container: dict[str, Any]) -> list[Any]:
    return [container.get(words) for words in WORDS]


def _words_in(name: str, pod: Pod) -> object:
    return _words(all_containers(pod).get(name, {}))


def _flag_in(name: str, program: str | None, flag: str, pod: Pod) -> object:
    return (flags_of(all_containers(pod).get(name), program) or {}).get(flag)


def _other_runs(steps: Sequence[Step]) -> Iterator[str]:
    """A node that takes another branch would pass its check without the flags."""
    for step in steps:
        if step.key == ("flags",) and runs_elsewhere(all_containers(step.after)[step.container], step.patch.program):
            cause = f"the script of container {step.container!r} runs its program in more places than the one edited"
            fix = "If the others need the flags too, replace the script as a whole, with merge or jsonPatch."
            yield step.patch.warning(cause, fix, "flags" if step.patch.flags else "flagItems")


def _guard_etcd(steps: Sequence[Step]) -> None:
    for name, container in all_containers(steps[0].before).items():
        if not etcd.is_etcd(container):
            continue
        parts = partial(etcd.lasting_parts, name=name, program=program_for(name, (step.patch for step in steps)))
        before, after = parts(steps[0].before), parts(steps[-1].after)
        for part in before | after:
            if before.get(part) != after.get(part):
                step = next(step for step in steps if parts(step.after).get(part) != before.get(part))
                field = step.key_for(("spec", "containers", Item(name), part))
                raise step.patch.refusal(
                    f"a patch can't change etcd's {part}, since putting the manifest back would not undo it",
                    "Change etcd's image, data folder and membership with the tool that set it up.",
                    *(step.key_for_flag(part[2:]) if part.startswith("--") else field),
                )


def _requests(steps: Sequence[Step]) -> Iterator[str]:
    before = all_containers(steps[0].before)
    for kind in CONTAINER_LISTS:
        for container in mappings(steps[-1].after, "spec", kind):
            name = str(container.get("name"))
            old = _requested(before.get(name))
            for resource, (side, amount) in _requested(container).items():
                was = old.get(resource, ("", 0))[1]
                if (parse_quantity(amount) or Decimal()) > (parse_quantity(was) or Decimal()):
                    cause = f"this raises {name}'s {resource} request from {was} to {amount}"
                    yield _warning(steps, ("spec", kind, Item(name), "resources", side, resource), cause, REQUESTS_FIX)


def _requested(container: dict[str, Any] | None) -> dict[str, tuple[str, Any]]:
    """Each resource's request and where it stands: a limit with no request is one."""
    sides = [(side, get(container, "resources", side)) for side in ("limits", "requests")]
    return {key: (side, it[key]) for side, it in sides if isinstance(it, dict) for key in it if it[key] is not None}


def _spec(steps: Sequence[Step]) -> Iterator[str]:
    old, new = steps[0].before["spec"], steps[-1].after["spec"]
    changed = {field: new.get(field) for field in old | new if (old.get(field) or None) != (new.get(field) or None)}
    for risk in spec_risks(changed):
        yield _warning(steps, ("spec", risk.field), risk.cause, risk.fix)


def _files(steps: Sequence[Step]) -> Iterator[str]:
    for step in steps:
        for path in step.patch.files if step.key == ("files",) else ():
            mounts = mappings(all_containers(step.after)[step.container], "volumeMounts")
            around = [it for it in mounts if path.startswith(f"{str(it.get('mountPath')).rstrip('/')}/")]
            nearest = max(around, key=lambda mount: len(str(mount.get("mountPath"))), default={})
            if nearest.get("name") == VOLUME:
                cause = f"{path} can't be a file, since {nearest['mountPath']} is one too and no folder"
                raise step.patch.refusal(cause, "Give each file its own whole path.", "files", path)
            if nearest.get("readOnly"):
                cause = f"{path} lies in the read-only mount {nearest['mountPath']}"
                fix = "The container starts only if a file of that name is there already. Choose another folder."
                yield step.patch.warning(cause, fix, "files", path)


def _warning(steps: Sequence[Step], address: Address, cause: str, fix: str) -> str:
    step = last_to_change(steps, lambda pod: find(pod, address)[1])
    return step.patch.warning(cause, fix, *step.key_for(address))
