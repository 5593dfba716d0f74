"""Validates patches with no manifest, which is all that `podpatch daemonset` can do."""

import re
from collections.abc import Iterator, Mapping, Sequence

from podpatch.errors import did_you_mean
from podpatch.manifest.schema import SCHEMA_VERSION
from podpatch.manifest.validate import reference_problems, shape_problems
from podpatch.patch.conflicts import PatchConflict, conflicts, declared_settings
from podpatch.patch.fields import find, get
from podpatch.patch.flags import FlagItems, new_values
from podpatch.patch.model import Patch
from podpatch.patch.risks import pod_risks
from podpatch.patch.selector import can_all_hold
from podpatch.patch.steps import IDENTITY_FIX, OWN_ANNOTATION_PREFIX, merged
from podpatch.patch.target import all_containers
from podpatch.patch.versions import VersionRange
from podpatch.programs.command.words import PROBES
from podpatch.programs.flag_table import nearest_table
from podpatch.programs.profile import FlagFinding
from podpatch.programs.profiles import Profile, profile_named
from podpatch.programs.validation import validate_flags

_SHELL_VARIABLE = r"\$\{([A-Za-z_]\w*)\}|\$([A-Z][A-Z0-9_]+)\b"
_SECRET = r"""PRIVATE KEY-----|\b(secret|token|password|client-key-data)"?: *["']?[\w+/]"""
_FILE_NAME = r"(\.{0,2}|~)/\S+|[\w./-]+\.(ya?ml|json|conf|pem|crt)"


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
    for patch in (it for it in patches if it not in rendered):
        _refuse_what_every_node_refuses(patch)
        profile = profile_named((patch.program or patch.container or patch.pod).rpartition("/")[2])
        for finding in _flag_findings(patch, profile):
            path = patch.flag_path(finding.flags[0])
            warnings.append(patch.warning(finding.cause, finding.fix, *path, error=finding.error))
        warnings += (*flag_warnings(patch, profile), *file_warnings(patch), *_merge_warnings(patch))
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
    for flag, change in (*patch.flags.items(), *patch.items.items()):
        added = change.add if isinstance(change, FlagItems) else change
        texts = added.values() if isinstance(added, Mapping) else added
        text = texts if isinstance(texts, str) else " ".join(filter(None, texts or ()))
        if found := re.search(_SHELL_VARIABLE, text):
            fix = f"Only $({found[1] or found[2]}) is expanded, from the container's env."
            yield patch.warning(f"flag '{flag}' gets the literal text {found[0]}", fix, *patch.flag_path(flag))


def file_warnings(patch: Patch) -> Iterator[str]:
    for path, text in patch.files.items():
        if re.search(_SECRET, text):
            cause = f"{path} seems to hold a key or password, which 'files' puts in an annotation of the pod"
            fix = "Anyone who can read the pod can read it. Put the file on the node, and mount it with `merge`."
            yield patch.warning(cause, fix, "files", path)
        elif re.fullmatch(_FILE_NAME, text):
            cause = f"the content of {path} will be the text {text!r}"
            fix = "'files' takes a file's text, not its name: paste it in after '|'."
            yield patch.warning(cause, fix, "files", path)


def _blank_flags(patch: Patch) -> Iterator[str]:
    for name, value in patch.flags.items():
        parts = {(key,): text for key, text in value.items()} if isinstance(value, Mapping) else {(): value}
        for part, text in parts.items():
            if text is None and patch.document.is_blank(*(path := (*patch.flag_path(name), *part))):
                fix = "Write 'true' to switch it on, or 'null' if it is to go."
                yield patch.warning(f"{path[-1]!r} has no value, which removes it", fix, *path)


def _conflicts(patches: Sequence[Patch]) -> Iterator[PatchConflict]:
    """The conflicts between patches that could meet on one node."""
    for pod in dict.fromkeys(patch.pod for patch in patches):
        for conflict in conflicts(it for patch in patches if patch.pod == pod for it in declared_settings(patch)):
            one, other = conflict.earlier.patch, conflict.later.patch
            versions = VersionRange(tuple(bound for it in (one, other) if it.versions for bound in it.versions.bounds))
            if versions.lowest() and can_all_hold(one.selector.requirements | other.selector.requirements):
                yield conflict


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


def _flag_findings(patch: Patch, profile: Profile) -> list[FlagFinding]:
    """Validate the flags as if the manifest had only those that the patch names, at their usual values."""
    changes = (*patch.flags.items(), *patch.items.items())
    if not changes:
        return []
    table = nearest_table(profile.program, None)
    before = {name: [profile.kubeadm_flags[name]] for name, _ in changes if name in profile.kubeadm_flags}
    after = dict(before)
    for name, change in changes:
        after[name] = [value for value in new_values(name, after.get(name, []), change, table) if value is not None]
    merged_container = all_containers(patch.merge).get(patch.container or patch.pod, {})
    container = {field: merged_container[field] for field in (*PROBES, "ports") if field in merged_container}
    return validate_flags(profile, before, after, _oldest_version(patch), ({}, container), complete=False)


def _merge_warnings(patch: Patch) -> Iterator[str]:
    for problem in shape_problems(patch.merge):
        if _oldest_version(patch)[:2] <= SCHEMA_VERSION:
            hint = f"If it is newer than podpatch, add 'versions: \">{SCHEMA_VERSION[0]}.{SCHEMA_VERSION[1]}\"'."
            raise patch.refusal(problem.cause, f"{problem.fix} {hint}".strip(), "merge", *problem.path)
        yield patch.warning(problem.cause, problem.fix, "merge", *problem.path)
    for risk in pod_risks(None, patch.merge):
        yield patch.warning(risk.cause, risk.fix, "merge", *find(patch.merge, risk.address)[0])
