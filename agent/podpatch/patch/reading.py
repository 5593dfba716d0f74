"""From one YAML document to a Patch. Every key is checked here, so that a mistake is refused with its line."""

import posixpath
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import PurePath
from typing import Any, TypeVar

from podpatch.errors import Refusal, did_you_mean
from podpatch.manifest.yaml import Document
from podpatch.patch import kubeadm
from podpatch.patch.flags import FlagValue, Items, check_flag, flag_name
from podpatch.patch.health import parse_check
from podpatch.patch.merges import check_operation
from podpatch.patch.model import API_VERSION, Patch
from podpatch.patch.selector import parse_selector
from podpatch.patch.source import Source
from podpatch.patch.versions import parse_range
from podpatch.programs.durations import parse_duration

Parsed = TypeVar("Parsed")

KEYS = (
    *("apiVersion", "name", "pod", "container", "program", "nodes", "versions", "overrides"),
    *("flags", "flagItems", "merge", "jsonPatch", "files", "mode", "health"),
)
HEALTH_KEYS = {"url": "url", "timeout": "timeout", "soak": "soak", "canarySoak": "canary_soak"}
HEALTH_KEYS |= {"checks": "checks", "failureThreshold": "failure_threshold"}
POD_NAME = r"[a-z0-9]([-a-z0-9.]*[a-z0-9])?"
MODE = r"(0o?)?[4-7][0145][0145]"  # its owner can read it, and nobody else can write it
LONGEST_WAIT = 24 * 3600


def read_patch(source: Source, position: int, document: Document) -> Patch | None:
    """None for a kubeadm patch whose target is no pod."""
    reader = _Reader(source, position, document)
    if isinstance(document.value, dict) and document.value.get("apiVersion") == API_VERSION:
        return reader.ours()
    return reader.kubeadms()


class _Reader:
    def __init__(self, source: Source, position: int, document: Document) -> None:
        self.source, self.position, self.document = source, position, document
        self.default_name = PurePath(source.name).stem

    def ours(self) -> Patch:
        self.known_keys(KEYS)
        return Patch(
            name=self.text("name") or self.default_name,
            pod=self.pod(),
            source=self.source,
            position=self.position,
            document=self.document,
            container=self.text("container"),
            program=self.text("program") or None,
            nodes=self.parsed(parse_selector, "nodes", "pool in (web, api)"),
            versions=self.parsed(parse_range, "versions", '">=1.30,<1.36"'),
            overrides=self.texts("overrides"),
            merge=self.mapping("merge") and self.document.value["merge"],
            json_patch=self.operations(self.document.value.get("jsonPatch"), "jsonPatch"),
            files={self.file_path(path): self.file_text(path) for path in self.mapping("files")},
            flags={name: self.flag_value(key) for name, key in self.flag_keys("flags").items()},
            items={name: self.flag_items(key) for name, key in self.flag_keys("flagItems").items()},
            mode=self.mode(),
            health=self.health(),
        )

    def kubeadms(self) -> Patch | None:
        value, name = self.document.value, kubeadm.read_name(self.source.name)
        if name and name.target in kubeadm.NOT_PODS:
            return None
        fields = value if isinstance(value, dict) else {}
        if "podpatch" in str(fields.get("apiVersion")).lower() or fields.keys() & {"pod", "flags", "merge"}:
            found = f"its apiVersion is {fields['apiVersion']!r}" if "apiVersion" in fields else "it has no apiVersion"
            raise self.refuse(f"this is no patch: {found}", f"Write 'apiVersion: {API_VERSION}'.", "apiVersion")
        if fields.get("kind") and (name is None or fields["kind"] != "Pod"):
            fix = f"-p takes a file with 'apiVersion: {API_VERSION}', a kubeadm patch, or podpatch's own DaemonSet."
            raise self.refuse(f"this is a {str(fields['kind'])!r} object, not a patch", fix, "kind")
        if name is None:
            fix = f"Begin it with 'apiVersion: {API_VERSION}', or name the file as in kube-apiserver+json.yaml."
            raise self.refuse("this is neither a patch of podpatch's nor named as one of kubeadm's", fix)
        kind = "strategic" if name.kind is None else name.kind
        if kind not in kubeadm.KINDS:
            raise self.refuse(f"{kind!r} in the file's name is no kind of patch", "Use +strategic, +merge or +json.")
        if kind != "json" and not isinstance(value, dict):
            raise self.refuse(f"a {kind} patch must be a mapping", "End a JSON Patch's file name in +json.yaml.")
        return Patch(
            *(self.default_name, name.target, self.source, self.position, self.document, kind),
            merge={} if kind == "json" else value,
            json_patch=self.operations(value) if kind == "json" else (),
        )

    def pod(self) -> str:
        pod = self.text("pod")
        if not pod:
            raise self.refuse("the patch names no pod", "Add a line such as 'pod: kube-proxy'.", "pod")
        if not re.fullmatch(POD_NAME, pod):
            raise self.refuse(f"{pod!r} can't be a pod's name", "Use the manifest's metadata.name.", "pod")
        return pod

    def operations(self, operations: Any, *path: str) -> tuple[dict[str, Any], ...]:
        if operations is not None and not isinstance(operations, list):
            raise self.refuse("a JSON Patch must be a list", "Begin each operation with '- op: '.", *path)
        for index, operation in enumerate(operations or ()):
            with self.placed(*path, index):
                check_operation(operation)
        return tuple(operations or ())

    def flag_keys(self, section: str) -> dict[str, str]:
        """Each flag's name, and its key as it is spelt in the document."""
        keys: dict[str, str] = {}
        for key in self.mapping(section, example="iptables-min-sync-period: 2s" if section == "flags" else ""):
            name = flag_name(key)
            if name in keys:
                raise self.refuse(f"{keys[name]!r} and {key!r} are the same flag", "Keep one.", section, key)
            keys[name] = key
        return keys

    def flag_value(self, key: str) -> FlagValue:
        typed = self.at("flags", key)
        value: FlagValue
        if isinstance(typed, dict):
            value = {part: None if typed[part] is None else self.text("flags", key, part) for part in typed}
        elif isinstance(typed, list):
            value = self.texts("flags", key) or None
        else:
            value = typed
        with self.placed("flags", key):
            check_flag(key, value)
        return value

    def flag_items(self, key: str) -> Items:
        self.mapping("flagItems", key, example="add: [AlwaysPullImages]")
        self.known_keys(("add", "remove"), "flagItems", key)
        items = Items(self.texts("flagItems", key, "add"), self.texts("flagItems", key, "remove"))
        with self.placed("flagItems", key):
            check_flag(key, items)
        return items

    def file_path(self, path: str) -> str:
        if not re.fullmatch(r"(/[^/:]+)+", path) or not path.isprintable() or posixpath.normpath(path) != path:
            fix = "Write the whole path in the container, as in /etc/audit/policy.yaml."
            raise self.refuse(f"{path!r} is not a file's plain, absolute path", fix, "files", path)
        return path

    def file_text(self, path: str) -> str:
        text = self.at("files", path)
        if not isinstance(text, str):
            raise self.refuse(f"the content of {path} must be text", "Put a | after the colon.", "files", path)
        return text

    def mode(self) -> int | None:
        text = self.text("mode")
        if text and not re.fullmatch(MODE, text):
            cause = f"mode {text!r} is not an octal mode that lets the owner read and nobody else write"
            raise self.refuse(cause, 'Write it as in "0600".', "mode")
        return int(text, 8) if text else None

    def health(self) -> dict[str, Any]:
        given = self.mapping("health", example="timeout: 60s")
        self.known_keys(HEALTH_KEYS, "health")
        keys = [key for key in given if given[key] is not None]
        readers = {"url": self.url, "checks": self.checks, "failureThreshold": self.failure_threshold}
        return {HEALTH_KEYS[key]: readers[key]() if key in readers else self.seconds(key) for key in keys}

    def url(self) -> str:
        url = self.text("health", "url")
        with self.placed("health", "url"):
            parse_check(url, allow_link_local=True)  # a node may have such an address, as for NodeLocal DNSCache
        return url

    def checks(self) -> tuple[str, ...]:
        urls = self.at("health", "checks")
        urls = urls if isinstance(urls, list) else [urls]
        for index, url in enumerate(urls):
            with self.placed("health", "checks", index):
                if not isinstance(url, str):
                    raise Refusal("each check must be a URL", "Write it as in '- tcp://10.96.0.10:53'.")
                parse_check(url)
        return tuple(urls)

    def failure_threshold(self) -> int:
        text = self.text("health", "failureThreshold")
        if not re.fullmatch("[1-9][0-9]?|100", text):
            cause = f"failureThreshold can't be {text!r}"
            raise self.refuse(cause, "Use a whole number from 1 to 100.", "health", "failureThreshold")
        return int(text)

    def seconds(self, key: str) -> float:
        text = self.text("health", key)
        seconds = parse_duration(text)
        if seconds is None:
            raise self.refuse(f"{key} {text!r} is not a duration", "Give it a unit, as in 30s.", "health", key)
        if not 0 <= seconds <= LONGEST_WAIT or (key == "timeout" and seconds == 0):
            raise self.refuse(f"{key} can't be {text}", "Use a time above 0 and up to 24h.", "health", key)
        return float(seconds)

    # What follows reads values as they were typed: 1.10, 010 and no are text.

    def at(self, *path: str) -> Any:
        value = self.document.as_typed
        for key in path:
            value = (value or {}).get(key)
        return value

    def text(self, *path: str, example: str = "") -> str:
        value = self.at(*path)
        if isinstance(value, dict | list):
            fix = f"Write it as in '{path[-1]}: {example}'." if example else "Put it in quotes if it is meant so."
            raise self.refuse(f"{path[-1]!r} must be text, not a list or a mapping", fix, *path)
        return value or ""

    def texts(self, *path: str) -> tuple[str, ...]:
        """A list of texts, or one alone."""
        value = self.at(*path)
        items = [] if value is None else value if isinstance(value, list) else [value]
        for index, item in enumerate(items):
            if not isinstance(item, str):
                raise self.refuse(f"{path[-1]!r} must be a list of texts", "Write it as in [a, b].", *path, index)
        return tuple(items)

    def mapping(self, *path: str, example: str = "") -> dict[str, Any]:
        value = self.at(*path)
        if value is not None and not isinstance(value, dict):
            fix = f"Write lines such as '{example or 'key: value'}' below it, indented, with a space after the colon."
            raise self.refuse(f"{path[-1]!r} must be a mapping", fix, *path)
        return value or {}

    def parsed(self, parse: Callable[[str], Parsed], key: str, example: str) -> Parsed | None:
        text = self.text(key, example=example)
        if key not in self.at():
            return None
        if self.at(key) is None:  # a template's empty variable must not widen a patch to the whole fleet
            raise self.refuse(f"{key!r} is empty", f"Write it as in '{key}: {example}', or leave it out.", key)
        with self.placed(key):
            return parse(text)

    def known_keys(self, known: Collection[str], *path: str) -> None:
        for key in self.at(*path) or ():
            if key not in known:
                fix = did_you_mean(key, known) or f"The keys here are {', '.join(known)}."
                if not path and key in ("spec", "metadata"):
                    fix = "A pod's fields go under 'merge'."
                raise self.refuse(f"unknown key {key!r}", fix, *path, key)

    @contextmanager
    def placed(self, *path: str | int) -> Iterator[None]:
        try:
            yield
        except Refusal as refusal:
            raise self.refuse(refusal.cause, refusal.fix, *path) from None

    def refuse(self, cause: str, fix: str, *path: str | int) -> Refusal:
        return Refusal(cause, fix, file=self.source.name, line=self.document.line(*path))
