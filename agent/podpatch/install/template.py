"""Renders the small part of Helm's template language that templates/ uses, so that `daemonset` needs no Helm.

    {{ PATH }} and {{ toJson PATH }}                        anywhere in a line
    {{- if PATH }}, {{- if not PATH }}, {{- range PATH }}   each on a line of its own, as are {{- else }} and {{- end }}

PATH is `$values.a.b`, or inside a range `.` or `.a`. Anything else is an error.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

_PATH = r"\$values(?:\.\w+)+|\.\w*"
_BLOCK_START = re.compile(rf"\{{\{{- (if|if not|range) ({_PATH}) \}}\}}")
_ACTION = re.compile(r"\{\{(.*?)\}\}")


def render(template: str, values: Mapping[str, Any]) -> str:
    return "".join(_render_lines(template.splitlines(keepends=True), values, None))


def _render_lines(lines: Iterable[str], values: Mapping[str, Any], item: Any) -> Iterator[str]:
    """`item` is the value of `.`: the current element of the enclosing range."""

    def look_up(path: str) -> Any:
        root, *keys = path.rstrip(".").split(".")
        found = values if root else item
        for key in keys:
            found = found.get(key)
        return found

    def expand(action: re.Match[str]) -> str:
        match = re.fullmatch(rf" (toJson )?({_PATH}) ", action[1])
        if not match or (value := look_up(match[2])) is None:
            raise ValueError(f"{action[0]} is not supported here, or has no value")
        return json.dumps(value, sort_keys=True) if match[1] else str(value)

    remaining = iter(lines)
    for line in remaining:
        if start := _BLOCK_START.fullmatch(line.strip()):
            keyword, value = start[1], look_up(start[2])
            body, otherwise = _read_block(remaining)
            holds = not value if keyword == "if not" else bool(value)
            if not holds:
                yield from _render_lines(otherwise, values, item)
            elif keyword == "range":
                for element in value:
                    yield from _render_lines(body, values, element)
            else:
                yield from _render_lines(body, values, item)
        else:
            yield _ACTION.sub(expand, line)


def _read_block(lines: Iterator[str]) -> tuple[list[str], list[str]]:
    """Consumes a block up to its `end`. Returns its lines before and after the `else`."""
    body: list[str] = []
    otherwise: list[str] = []
    branch, depth = body, 0
    for line in lines:
        statement = line.strip()
        if _BLOCK_START.fullmatch(statement):
            depth += 1
        elif statement == "{{- end }}":
            depth -= 1
        if depth < 0:
            return body, otherwise
        if depth == 0 and statement == "{{- else }}":
            branch = otherwise
        else:
            branch.append(line)
    raise ValueError("a block has no {{- end }}")
