"""Validates patches with no manifest, which is all that `podpatch daemonset` can do."""

from collections.abc import Iterator, Mapping, Sequence

from podpatch.errors import did_you_mean
from podpatch.manifest.schema import SCHEMA_VERSION
from podpatch.manifest.validate import reference_problems, shape_problems
from podpatch.patch.conflicts import PatchConflict, conflicts, stated_settings
from podpatch.patch.fields import find, get
from podpatch.patch.model import Patch
from podpatch.patch.risks import pod_risks
from podpatch.patch.selector import can_all_hold
from podpatch.patch.steps import IDENTITY_FIX, OWN_PREFIX, merged
from podpatch.patch.versions import Range
from podpatch.programs.profiles import Profile, profile_named
from podpatch.programs.validation import validate_flags


def validate_patch(patch: Patch) -> None:
    """Refuse what is wrong whatever the manifest."""
    if not patch.merge:
        return
    for problem in shape_problems(patch.merge):
        if not problem.unknown_field:
            raise patch.refusal(problem.cause, problem.fix, "merge", *problem.path)
    merged({}, patch)  # for its directives
    for address, value in ((("kind",), "Pod"), (("apiVersion",), "v1"), (("metadata", "name"), patch.pod)):
        if get(patch.merge, *address) not in (None, value):
            raise patch.refusal(f"a patch can't change {'.'.join(address)}", IDENTITY_FIX, "merge", *address)
    if get(patch.merge, "metadata", "uid"):
        raise patch.refusal("a patch can't change metadata.uid", IDENTITY_FIX, "merge", "metadata", "uid")
    annotations = get(patch.merge, "metadata", "annotations")
    for key in annotations if isinstance(annotations, dict) else ():
        if key.startswith(OWN_PREFIX):
            where = ("merge", "metadata", "annotations", key)
            raise patch.refusal(f"the annotation {key!r} is podpatch's own", "Leave it alone.", *where)


def refuse_certain_conflicts(patches: Sequence[Patch]) -> None:
    for conflict in _conflicts(patches):
        one, other = conflict.earlier.patch, conflict.later.patch
        if (one.selector.requirements, one.versions) == (other.selector.requirements, other.versions):
            raise conflict.refusal()


def patch_warnings(patches: Sequence[Patch]) -> tuple[str, ...]:
    """The warnings for patches that are about to be deployed, or a Refusal for what would fail on the nodes."""
    warnings = list(likely_mistakes(patches))
    for conflict in _conflicts(patches):
        one, other = conflict.earlier.patch.selector.requirements, conflict.later.patch.selector.requirements
        if one <= other or other <= one:
            raise conflict.refusal()
        warnings.append(str(conflict.refusal("As it is, a node that both select gets neither.")))
    for patch in patches:
        _refuse_what_nodes_would(patch)
        profile = profile_named((patch.program or patch.container or patch.pod).rpartition("/")[2])
        for finding in validate_flags(profile, None, _stated_flags(patch), _oldest_version(patch)):
            refusal = patch.refusal(finding.cause, finding.fix, *patch.flag_key(finding.flags[0]))
            if finding.error:
                raise refusal
            warnings.append(str(refusal))
        warnings += one_way_warnings(patch, profile)
        warnings += _merge_warnings(patch)
    return tuple(warnings)


def likely_mistakes(patches: Sequence[Patch]) -> Iterator[str]:
    """What is valid, but seldom meant."""
    names = {patch.name for patch in patches}
    for patch in patches:
        yield from _blank_flags(patch)
        for name in patch.overrides:
            if name not in names:
                yield patch.warning(f"there is no patch {name!r} to override", did_you_mean(name, names), "overrides")


def one_way_warnings(patch: Patch, profile: Profile) -> Iterator[str]:
    """Removing one by name counts even if the manifest lacks it, since an earlier patch set may have added it."""
    for flag in profile.one_way_flags:
        if flag in patch.flags and not patch.flags[flag]:
            finding = profile.one_way_warning(flag)
            yield patch.warning(finding.cause, finding.fix, *patch.flag_key(flag))


def _blank_flags(patch: Patch) -> Iterator[str]:
    for name, value in patch.flags.items():
        parts = {(key,): text for key, text in value.items()} if isinstance(value, Mapping) else {(): value}
        for part, text in parts.items():
            if text is None and patch.document.is_blank(*(path := (*patch.flag_key(name), *part))):
                fix = "Write 'true' to switch it on, or 'null' if it is to go."
                yield patch.warning(f"{path[-1]!r} has no value, which removes it", fix, *path)


def _conflicts(patches: Sequence[Patch]) -> Iterator[PatchConflict]:
    """Between patches that could meet on one node."""
    for pod in dict.fromkeys(patch.pod for patch in patches):
        for conflict in conflicts(it for patch in patches if patch.pod == pod for it in stated_settings(patch)):
            one, other = conflict.earlier.patch, conflict.later.patch
            versions = Range(tuple(bound for it in (one, other) if it.versions for bound in it.versions.bounds))
            if versions.lowest() and can_all_hold(one.selector.requirements | other.selector.requirements):
                yield conflict


def _refuse_what_nodes_would(patch: Patch) -> None:
    for problem in reference_problems(patch.merge):
        raise patch.refusal(problem.cause, problem.fix, "merge", *problem.path)
    known = {"/apiVersion": "v1", "/kind": "Pod", "/metadata/name": patch.pod}
    for index, operation in enumerate(patch.json_patch):
        pointer, address = operation["path"], tuple(operation["path"].split("/")[1:])
        changes = operation["op"] == "remove" or ("value" in operation and operation["op"] != "test")
        if changes and pointer in known and operation.get("value") != known[pointer]:
            raise patch.refusal(f"a patch can't change {'.'.join(address)}", IDENTITY_FIX, "jsonPatch", index)


def _oldest_version(patch: Patch) -> tuple[int, ...]:
    return (patch.versions and patch.versions.lowest()) or ()


def _stated_flags(patch: Patch) -> dict[str, Sequence[str]]:
    flags: dict[str, Sequence[str]] = {name: [",".join(it.add)] for name, it in patch.items.items() if it.add}
    for name, value in patch.flags.items():
        if isinstance(value, Mapping):
            value = ",".join(f"{key}={text}" for key, text in value.items() if text is not None) or None
        if value is not None:
            flags[name] = [value] if isinstance(value, str) else value
    return flags


def _merge_warnings(patch: Patch) -> Iterator[str]:
    for problem in shape_problems(patch.merge):
        if _oldest_version(patch)[:2] <= SCHEMA_VERSION:
            hint = f"If it is newer than podpatch, add 'versions: \">{SCHEMA_VERSION[0]}.{SCHEMA_VERSION[1]}\"'."
            raise patch.refusal(problem.cause, f"{problem.fix} {hint}".strip(), "merge", *problem.path)
        yield patch.warning(problem.cause, problem.fix, "merge", *problem.path)
    for risk in pod_risks(None, patch.merge):
        yield patch.warning(risk.cause, risk.fix, "merge", *find(patch.merge, risk.address)[0])
