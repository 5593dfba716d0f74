"""The documents of a YAML or JSON file, with the line of each part, for error messages."""

import contextlib
import re
from functools import cached_property
from itertools import pairwise
from typing import Any

from podpatch.errors import Refusal
from podpatch.manifest.json_reader import read_json
from podpatch.manifest.limits import check_size
from podpatch.manifest.tree import Entry, YamlNode, entries_by_key, line_number, line_start, plain_value, walk
from podpatch.manifest.yaml_reader import read_yaml, unicode_space_refusal


class Document:
    def __init__(self, text: str, root: YamlNode, *, is_json: bool = False) -> None:
        self.text = text  # of the whole file
        self.root = root
        self.is_json = is_json
        self._known_children: dict[int, dict[str | int, Entry]] = {}

    @property
    def value(self) -> Any:
        """Plain dicts, lists and scalars, as the kubelet would read them."""
        return self.root.value

    @cached_property
    def raw_value(self) -> Any:
        """The same shape, with every key and scalar as the text in the file, such as "010". Null stays None."""
        return plain_value(self.root, raw=True)

    def line(self, *path: str | int) -> int:
        """The line of that key or item, else of its nearest parent."""
        entries = self._entries_along(path)
        return line_number(self.text, entries[-1].start if entries else self.root.body)

    def is_blank(self, *path: str | int) -> bool:
        """Whether that key has nothing after its colon, which reads as null too."""
        entries = self._entries_along(path)
        node = entries[-1].node.resolved if entries else self.root
        return len(entries) == len(path) and node.value is None and not node.raw_text

    def ends_in_colon(self, *path: str | int) -> bool:
        """Whether that value is a mapping only because it ends in a colon, as in `- --oidc-groups-prefix=sso:`."""
        entries = self._entries_along(path)
        return bool(entries) and self.text[entries[-1].node.body : entries[-1].node.end].endswith(":")

    def _entries_along(self, path: tuple[str | int, ...]) -> list[Entry]:
        """The entry for each step of the path, as far as it exists."""
        node, entries = self.root, []
        for step in path:
            entry = self._children(node.resolved).get(step)
            if entry is None:
                break
            node = entry.node
            entries.append(entry)
        return entries

    def _children(self, node: YamlNode) -> dict[str | int, Entry]:
        """A list's entries by index, or a mapping's by key: both as written (on) and as the kubelet reads it (true)."""
        if id(node) not in self._known_children:
            named = entries_by_key(node.entries) if node.kind == "mapping" else {}
            as_written = {entry.key.raw_text: entry for entry in named.values() if entry.key}
            self._known_children[id(node)] = dict([*as_written.items(), *named.items()] or enumerate(node.entries))
        return self._known_children[id(node)]


def read_documents(text: str, file: str) -> list[Document]:
    """Empty documents are left out. A duplicate key is refused, since one of the two would be lost."""
    check_size(len(text), file)
    documents = _parse(text, file)
    for node in (node for document in documents for node in walk(document.root)):
        _check_keys(node, text, file)
        _check_tag(node, text, file)
        _check_commas(node, text, file)
    return [document for document in documents if document.value is not None]


def _parse(text: str, file: str) -> list[Document]:
    if text.lstrip().startswith(("{", "[")):
        with contextlib.suppress(ValueError):  # YAML's flow style starts so too
            return [Document(text, read_json(text, file), is_json=True)]
    return [Document(text, root) for root in read_yaml(text, file)]


def _check_keys(node: YamlNode, text: str, file: str) -> None:
    seen: dict[str, Entry] = {}
    for entry in node.entries:
        if not entry.name.isascii():
            refusal = unicode_space_refusal(text, line_start(text, entry.start), entry.start + 1, file)
            if refusal:
                raise refusal
        if entry.key and not entry.is_merge and seen.setdefault(entry.name, entry) is not entry:
            first = line_number(text, seen[entry.name].start)
            cause = f"duplicate key {entry.key.resolved.raw_text!r}: it is already on line {first}"
            raise Refusal(cause, "Keep one of the two, or join them.", file=file, line=line_number(text, entry.start))


def _check_tag(node: YamlNode, text: str, file: str) -> None:
    """YAML drops a first word that begins with !, which would turn `nodes: !spot` into every node."""
    if node.kind == "scalar" and (tag := re.search(r"(?<!\S)!(?![!<])\S*", text[node.start : node.body])):
        cause = f"YAML takes {tag[0]!r} for a tag, and leaves it out of the value"
        raise Refusal(cause, "Put the whole value in quotes.", file=file, line=line_number(text, node.start))


def _check_commas(node: YamlNode, text: str, file: str) -> None:
    """Inside brackets a comma ends a value with no quotes, so {authorization-mode: Node,RBAC} would lose RBAC."""
    for first, second in pairwise(node.entries if node.style in ("{", "[") else ()):
        if first.node.style or not first.node.raw_text:
            continue
        rest = text[second.start : second.node.end]
        is_key_alone = second.key is not None and second.value_start is None
        is_rest_of_flag = re.match(r"--\S+=", first.node.raw_text) and second.start == first.node.end + 1
        if is_key_alone or (is_rest_of_flag and not second.key and not rest.startswith(("-", "'", '"'))):
            cause = f"inside brackets the comma ends the value {first.node.raw_text!r}, so {rest!r} is not part of it"
            raise Refusal(cause, "Put the whole value in quotes.", file=file, line=line_number(text, second.start))
