"""Reads a kubeconfig or a kuberc as kubectl does.

Not with the manifest reader, whose size limit a kubeconfig of a few hundred clusters exceeds.
"""

import json
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.tokens import ScalarToken

from podpatch.core.terminal import one_line
from podpatch.errors import Refusal
from podpatch.manifest.tree import line_start
from podpatch.manifest.yaml_reader import unicode_space_refusal

T = TypeVar("T")


class _LastKeyWins(SafeConstructor):
    def check_mapping_key(self, *_: Any) -> bool:
        return True


def read_config(path: Path, kind: str, into: type[T]) -> T:
    """The file's first document. `kind` names the file in messages."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise Refusal(f"can't read this {kind}: {error.strerror}", file=str(path)) from None
    text = data.decode(json.detect_encoding(data), errors="replace")
    false_space = unicode_space_refusal(text, 0, len(text), str(path))
    parser = YAML(typ="safe", pure=True)
    parser.version, parser.Constructor = (1, 1), _LastKeyWins  # kubectl reads `yes` as true, and allows a repeated key
    try:
        if false_space:
            _refuse_false_spaces_outside_text(text, str(path))
        return msgspec.convert(next(parser.load_all(data), None) or {}, into)
    except MarkedYAMLError as error:  # its full text quotes the file, which holds secrets
        cause = f"this {kind} is not valid YAML: {one_line(error.problem or '')}"
        line = error.problem_mark.line + 1 if error.problem_mark else 0
        raise false_space or Refusal(cause, file=str(path), line=line) from None
    except (YAMLError, ValueError, RecursionError, AssertionError) as error:
        raise Refusal(f"this is not a {kind}: {one_line(str(error))}", file=str(path)) from None


def _refuse_false_spaces_outside_text(text: str, file: str) -> None:
    """A no-break space may leave the file valid, with a key that nothing reads. In quotes or a block it is harmless."""
    for token in YAML(typ="safe", pure=True).scan(text):
        if isinstance(token, ScalarToken) and token.plain:
            start, end = line_start(text, token.start_mark.index), token.end_mark.index
            if refusal := unicode_space_refusal(text, start, end, file):
                raise refusal
