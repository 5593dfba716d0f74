"""Validates patches with no manifest, which is all that `podpatch daemonset` can do, and warns of likely mistakes."""

import re
from collections.abc import Iterator, Mapping, Sequence

from podpatch.errors import did_you_mean
from podpatch.manifest.schema import SCHEMA_VERSION
from podpatch.manifest.validate import reference_problems, shape_problems
from podpatch.patch.conflicts import PatchConflict, conflicts, declared_settings
from podpatch.patch.fields import ItemKey, find, get
from podpatch.patch.file_checks import file_problems
from podpatch.patch.flags import FlagItems, FlagValue, new_values
from podpatch.patch.merges import MAX_COPY, first_refused_copy
from podpatch.patch.model import Patch
from podpatch.patch.risks import pod_risks, probes_out_of_reach, replaced_command_warnings
from podpatch.patch.selector import can_all_hold
from podpatch.patch.steps import IDENTITY_FIX, OWN_ANNOTATION_PREFIX, merged, path_in_merge
from podpatch.patch.target import all_containers
from podpatch.patch.versions import VersionRange
from podpatch.programs.command.words import PROBES
from podpatch.programs.flag_table import nearest_table, tables_of
from podpatch.programs.profile import Profile
from podpatch.programs.profiles import profile_named
from podpatch.programs.validation import validate_flags
from podpatch.programs.values import Flags, parse_ip, split_address

_USUAL_CONTAINER_BYTES = 2048
_SHELL_VARIABLE = r"\$\{([A-Za-z_]\w*)\}|\$([A-Z][A-Z0-9_]+)\b"
_INVISIBLE = r"[\xa0\u2000-\u200f\u202f\u2060\u3000\ufeff]"
_CURLY_QUOTE_AT_AN_END = r"(^|[,=] ?)[\u2018\u2019\u201c-\u201e]"
_QUOTED_ITEMS = r"""(["'])[^"']*\1(, ?\1[^"']*\1)*"""
_SPACED_LIST = r"[^\s,\"']+(, ?[^\s,\"']+)+"
# The types of flag that keep the spaces around a list's items. None stands for a flag that podpatch does not know.
_KEEP_SPACES = ("string", "strings", None)


def validate_patch(patch: Patch) -> None:
    """Refuse what is wrong whatever the manifest."""
    if not patch.merge:
        return
    for problem in shape_problems(patch.merge):
        if not problem.unknown_field:
            raise patch.refusal(problem.cause, problem.fix, "merge", *problem.path)
    merged({}, patch)  # refuses a bad directive, such as $patch: remove
    for address, value in (_known_identity(patch) | {("metadata", "uid"): ""}).items():
        if get(patch.merge, *address) not in (None, value):
            raise patch.refusal(f"a patch can't change {'.'.join(address)}", IDENTITY_FIX, "merge", *address)
    annotations = get(patch.merge, "metadata", "annotations")
    for key in annotations if isinstance(annotations, dict) else ():
        if key.startswith(OWN_ANNOTATION_PREFIX):
            where = ("merge", "metadata", "annotations", key)
            raise patch.refusal(f"the annotation {key!r} is podpatch's own", "Leave it alone.", *where)


def refuse_certain_conflicts(patches: Sequence[Patch]) -> None:
    """Refuse a conflict between patches that are for the very same nodes and versions."""
    by_scope: dict[object, list[Patch]] = {}
    for patch in patches:
        by_scope.setdefault((patch.selector.requirements, patch.versions), []).append(patch)
    for group in by_scope.values():
        for conflict in _conflicts(group):
            raise conflict.refusal()


def patch_warnings(patches: Sequence[Patch], rendered: Sequence[Patch] = ()) -> tuple[str, ...]:
    """The warnings for patches that are about to be deployed, or a Refusal for what would fail on the nodes.

    Those in `rendered` were validated against a real manifest, so nothing is guessed about them.
    """
    warnings = list(likely_mistakes(patches))
    for conflict in _conflicts(patches):
        one, other = conflict.earlier.patch.selector.requirements, conflict.later.patch.selector.requirements
        if one <= other or other <= one:
            raise conflict.refusal()
        warnings.append(str(conflict.refusal("As it is, a node that both select gets neither.")))
    for patch in patches:
        if patch in rendered:
            continue
        _refuse_what_every_node_refuses(patch)
        profile = profile_named((patch.program or patch.container or patch.pod).rpartition("/")[2])
        others = [other for other in patches if other.pod == patch.pod and other is not patch]
        warnings += _problems_with_no_manifest(patch, profile, others)
    return tuple(warnings)


def likely_mistakes(patches: Sequence[Patch]) -> Iterator[str]:
    """Warnings about what is valid, but seldom meant."""
    names = {patch.name for patch in patches}
    for patch in patches:
        yield from _blank_flags(patch)
        for name in patch.overrides:
            if name not in names:
                yield patch.warning(f"there is no patch {name!r} to override", did_you_mean(name, names), "overrides")


def flag_warnings(patch: Patch, profile: Profile) -> Iterator[str]:
    """The warnings about a patch's flags that hold whatever the manifest."""
    # Removing one by name counts even if the manifest lacks it, since an earlier patch set may have added it.
    for flag in profile.one_way_flags:
        if flag in patch.flags and not patch.flags[flag]:
            finding = profile.one_way_warning(flag)
            yield patch.warning(finding.cause, finding.fix, *patch.flag_path(flag))
    yield from _value_warnings(patch, profile)


def _blank_flags(patch: Patch) -> Iterator[str]:
    for name, value in patch.flags.items():
        parts = {(key,): text for key, text in value.items()} if isinstance(value, Mapping) else {(): value}
        for part, text in parts.items():
            path = (*patch.flag_path(name), *part)
            if text is None and patch.document.is_blank(*path):
                fix = "Write 'true' to switch it on, or 'null' if it is to go."
                yield patch.warning(f"{path[-1]!r} has no value, which removes it", fix, *path)


def _conflicts(patches: Sequence[Patch]) -> Iterator[PatchConflict]:
    """The conflicts between patches that could meet on one node."""
    for pod in dict.fromkeys(patch.pod for patch in patches):
        for_pod = [patch for patch in patches if patch.pod == pod]
        for conflict in conflicts(setting for patch in for_pod for setting in declared_settings(patch)):
            if _can_meet(conflict.earlier.patch, conflict.later.patch):
                yield conflict


def _can_meet(one: Patch, other: Patch) -> bool:
    """Whether some version, and some node's labels, suit both patches."""
    ranges = [patch.versions for patch in (one, other) if patch.versions]
    shared = VersionRange(tuple(bound for versions in ranges for bound in versions.bounds))
    return shared.lowest() is not None and can_all_hold(one.selector.requirements | other.selector.requirements)


def _refuse_what_every_node_refuses(patch: Patch) -> None:
    for problem in reference_problems(patch.merge):
        raise patch.refusal(problem.cause, problem.fix, "merge", *problem.path)
    known = _known_identity(patch)
    for index, operation in enumerate(patch.json_patch):
        address = tuple(operation["path"].split("/")[1:])
        changes = operation["op"] == "remove" or ("value" in operation and operation["op"] != "test")
        if changes and address in known and operation.get("value") != known[address]:
            raise patch.refusal(f"a patch can't change {'.'.join(address)}", IDENTITY_FIX, "jsonPatch", index)


def _known_identity(patch: Patch) -> dict[tuple[str, ...], str]:
    return {("kind",): "Pod", ("apiVersion",): "v1", ("metadata", "name"): patch.pod}


def _oldest_version(patch: Patch) -> tuple[int, ...]:
    return (patch.versions and patch.versions.lowest()) or ()


def _problems_with_no_manifest(patch: Patch, profile: Profile, others: Sequence[Patch]) -> Iterator[str]:
    """Validates as if the manifest had only the flags that the patch names, at their usual values."""
    before, after = _assumed_flags(patch, profile)
    merged_container = all_containers(patch.merge).get(patch.container or patch.pod, {})
    container = {field: merged_container[field] for field in (*PROBES, "ports") if field in merged_container}
    set_elsewhere = {flag for other in others for flag in (*other.flags, *other.items)}
    oldest, newest = _oldest_version(patch), _newest_table(patch, profile)
    for finding in validate_flags(profile, before, after, oldest, ({}, container), complete=False, newest=newest):
        flag = finding.flags[0]
        # Another patch may settle it, and so may the manifest's own items, where this patch only adds to them.
        if set_elsewhere.isdisjoint(finding.lacks) and not (flag in patch.items and flag in finding.lacks):
            yield patch.warning(finding.cause, finding.fix, *patch.flag_path(flag), error=finding.error)
    yield from flag_warnings(patch, profile)
    yield from file_problems(patch, profile, after)
    yield from _merge_warnings(patch)
    yield from replaced_command_warnings(patch, None)
    yield from _copy_problems(patch)
    if set_elsewhere.isdisjoint(profile.node_address_flags):
        for risk in probes_out_of_reach(profile, after, {}, container):
            address = ("spec", "containers", ItemKey(patch.container or patch.pod), *risk.address)
            yield patch.warning(risk.cause, risk.fix, *path_in_merge(patch, address))


def _assumed_flags(patch: Patch, profile: Profile) -> tuple[Flags, Flags]:
    changes = (*patch.flags.items(), *patch.items.items())
    table = nearest_table(profile.program, None)
    before = {name: [profile.kubeadm_flags[name]] for name, _ in changes if name in profile.kubeadm_flags}
    after = dict(before)
    for name, change in changes:
        after[name] = [value for value in new_values(name, after.get(name, []), change, table) if value is not None]
    return before, after


def _newest_table(patch: Patch, profile: Profile) -> tuple[int, ...] | None:
    """The newest flag table's version that the patch is for. None if it is for every version, or for no table's."""
    if patch.versions is None:
        return None
    minors = [table.minor for table in tables_of(profile.program)]
    shared = [minor for minor in minors if VersionRange((*patch.versions.bounds, ("==", minor))).lowest()]
    return max(shared, default=None)


def _copy_problems(patch: Patch) -> Iterator[str]:
    for unknown_size, verb in ((0, "take"), (_USUAL_CONTAINER_BYTES, "may take")):
        if (index := first_refused_copy(patch.json_patch, unknown_size)) is not None:
            cause = f"the copies {verb} the pod past {MAX_COPY:,} bytes, where 'copy' is refused"
            yield patch.warning(cause, "Copy less.", "jsonPatch", index, error=not unknown_size)


def _merge_warnings(patch: Patch) -> Iterator[str]:
    for problem in shape_problems(patch.merge):
        if _oldest_version(patch)[:2] <= SCHEMA_VERSION:
            hint = f"If it is newer than podpatch, add 'versions: \">{SCHEMA_VERSION[0]}.{SCHEMA_VERSION[1]}\"'."
            raise patch.refusal(problem.cause, f"{problem.fix} {hint}".strip(), "merge", *problem.path)
        yield patch.warning(problem.cause, problem.fix, "merge", *problem.path)
    for risk in pod_risks(None, patch.merge):
        yield patch.warning(risk.cause, risk.fix, "merge", *find(patch.merge, risk.address)[0])


def _value_warnings(patch: Patch, profile: Profile) -> Iterator[str]:
    types = nearest_table(profile.program, None).types if patch.flags or patch.items else {}
    for flag, change in (*patch.flags.items(), *patch.items.items()):
        texts = _new_texts(change)
        mistakes = [_stray_characters(text, types.get(flag)) for text in texts]
        if not patch.selector.names_one_node:
            mistakes += [_same_on_every_node(profile, flag, text) for text in texts]
        if mistake := next(filter(None, mistakes), None):
            cause, fix = mistake
            yield patch.warning(f"flag '{flag}' {cause}", fix, *patch.flag_path(flag))


def _new_texts(change: FlagValue | FlagItems) -> list[str]:
    if isinstance(change, FlagItems):
        return list(change.add)
    if isinstance(change, Mapping):
        pairs = [(key, value) for key, value in change.items() if value is not None]
        return [text for pair in pairs for text in pair if text]
    return [change] if isinstance(change, str) else list(change or ())


def _stray_characters(text: str, kind: str | None) -> tuple[str, str] | None:
    if found := re.search(_SHELL_VARIABLE, text):
        fix = f"Only $({found[1] or found[2]}) is expanded, from the container's env."
        return f"gets the literal text {found[0]}", fix
    if text.endswith("\n"):
        return "ends in a line break, which > and | leave there", "Write >- or |- instead."
    if found := re.search(_INVISIBLE, text):
        return f"has the invisible character U+{ord(found[0]):04X} in its value", "Remove it."
    if re.search(_CURLY_QUOTE_AT_AN_END, text):
        return "has curly quotes, which are part of the value", "Remove them, or type straight ones."
    is_csv = kind == "strings" and text.startswith('"')  # there the program takes the quotes off
    if re.fullmatch(_QUOTED_ITEMS, text) and not is_csv:
        return "has quotes that are part of the value", "Remove the inner quotes: podpatch quotes for a shell itself."
    if kind in _KEEP_SPACES and ", " in text and re.fullmatch(_SPACED_LIST, text):
        return "has a space after a comma, which becomes part of the next item", "Remove the space."
    return None


def _same_on_every_node(profile: Profile, flag: str, text: str) -> tuple[str, str] | None:
    if flag in profile.node_name_flags and text and "$" not in text:
        what, variable, field = f"name {text!r}", "NODE_NAME", "spec.nodeName"
    elif flag in profile.node_address_flags and (address := _address_of_one_node(text)):
        what, variable, field = f"address {address}", "HOST_IP", "status.hostIP"
    else:
        return None
    fix = f"Use $({variable}), from {field} in the container's env, or select one node by kubernetes.io/hostname."
    return f"gives every node that takes this patch the {what}", fix


def _address_of_one_node(text: str) -> str:
    for item in text.split(","):
        address = parse_ip(split_address(item.strip().rpartition("://")[2])[0])
        if address and not (address.is_loopback or address.is_unspecified or address.is_link_local):
            return str(address)
    return ""
