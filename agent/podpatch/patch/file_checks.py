"""What is wrong with the text that a patch ships under `files`."""

import re
from collections.abc import Iterator
from typing import Any

from podpatch.errors import Refusal
from podpatch.manifest.json_reader import read_json
from podpatch.manifest.yaml_reader import read_yaml
from podpatch.patch.fields import get, mappings
from podpatch.patch.files import VOLUME
from podpatch.patch.model import Patch
from podpatch.programs.profile import Profile
from podpatch.programs.values import Flags

_SECRET = r"""PRIVATE KEY-----|\b(secret|token|password|client-key-data)"?: *["']?[\w+/]"""
_FILE_NAME = r"(\.{0,2}|~)/\S+|[\w./-]+\.(ya?ml|json|conf|pem|crt)"


def file_problems(patch: Patch, profile: Profile, flags: Flags) -> Iterator[str]:
    """The warnings, or a Refusal for a file on which the program, with these flags, would exit."""
    for path, text in patch.files.items():
        if re.fullmatch(_FILE_NAME, text):
            cause = f"the content of {path} will be the text {text!r}"
            fix = "'files' takes a file's text, not its name: paste it in after '|'."
            yield patch.warning(cause, fix, "files", path)
            continue
        if re.search(_SECRET, text):
            cause = f"{path} seems to hold a key or password, which 'files' puts in an annotation of the pod"
            fix = "Anyone who can read the pod can read it. Put the file on the node, and mount it with `merge`."
            yield patch.warning(cause, fix, "files", path)
        if text.startswith("#!"):
            yield from _script_problems(patch, path)
        else:
            yield from _configuration_problems(patch, path, profile, flags)


def _script_problems(patch: Patch, path: str) -> Iterator[str]:
    volumes = [volume for volume in mappings(patch.merge, "spec", "volumes") if volume.get("name") == VOLUME]
    if path in patch.file_modes or any(get(volume, "downwardAPI", "defaultMode") for volume in volumes):
        return
    fix = """Write it as `{text: ..., mode: "0755"}`."""
    if patch.mode is not None:
        fix = f"The patch's own 'mode' is the manifest's, not the script's. {fix}"
    yield patch.warning(f"the script {path} gets mode 0644, so it can't be run", fix, "files", path)


def _configuration_problems(patch: Patch, path: str, profile: Profile, flags: Flags) -> Iterator[str]:
    naming = [flag for flag, values in flags.items() if path in values]
    rules = [profile.file_rules[flag] for flag in naming if flag in profile.file_rules]
    if not rules and not path.lower().endswith((".yaml", ".yml", ".json")):
        return
    text = patch.files[path]
    try:
        content, is_json = _parse(text, path)
    except Refusal as refusal:
        # Another program may read it as a template, or in a dialect of its own.
        is_fatal = bool(profile.program and naming)
        cause = f"{path} can't be parsed. On its line {refusal.line}, {refusal.cause}"
        yield patch.warning(cause, refusal.fix, "files", path, error=is_fatal)
        return
    if path.lower().endswith(".json") and not is_json:
        fix = "Check its quotes and commas. JSON has no comments, and no comma after the last item."
        yield patch.warning(f"{path} is not valid JSON", fix, "files", path)
    if not isinstance(content, dict):
        return
    for rule in rules:
        for finding in rule(content, flags):
            yield patch.warning(f"{path} {finding.cause}", finding.fix, "files", path, error=finding.error)


def _parse(text: str, path: str) -> tuple[Any, bool]:
    """The first document, and whether the text is JSON."""
    try:
        return read_json(text, path).value, True
    except ValueError:
        documents = [root.value for root in read_yaml(text.removeprefix("\ufeff"), path)]
        return (documents[0] if documents else None), False
