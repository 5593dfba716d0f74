"""Reading what -p names: files, folders, ConfigMap mounts, podpatch's DaemonSet, chart values and standard input."""

import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

from podpatch.errors import Refusal
from podpatch.manifest.limits import MAX_BYTES
from podpatch.manifest.text import decode
from podpatch.manifest.yaml import Document, read_documents
from podpatch.patch import kubeadm
from podpatch.patch.fields import get
from podpatch.patch.model import API_VERSION
from podpatch.patch.source import Source

STDIN = Path("-")

_PATCH_SUFFIXES = (".yaml", ".yml", ".json")
# Backups and notes, such as sync.yaml~, sync.yaml.old and README.md. sync.yaml.txt is not ignored, since Notepad gives
# that name to the file itself.
_IGNORED = r"(?i)^[.#]|~$|\.(ya?ml|json)\.(?!(txt|ya?ml|json)$)|\.(bak|old|orig|rej|swp|tmp|md)$"


def read_sources(paths: Sequence[Path]) -> tuple[Source, ...]:
    """The patch files in the order given, a folder's in name order. An empty folder has none."""
    sources: list[Source] = []
    for path in paths:
        if path == STDIN:
            sources += _sources_in(Source("stdin", decode(read_stdin(), "stdin")))
        elif is_folder(path):
            sources += _folder(path)
        else:
            sources += _sources_in(Source(str(path), decode(read_bytes(path, str(path)), str(path))))
    return tuple(sources)


def read_stdin() -> bytes:
    if sys.stdin is None:
        raise Refusal("standard input is closed", "Pipe the text in, or name a file.", file="stdin")
    return _read_once(sys.stdin.buffer)


@lru_cache(maxsize=1)
def _read_once(stream: BinaryIO) -> bytes:
    """`podpatch run` reads its patches again and again, and must not find a pipe empty the second time."""
    with _reading("stdin"):
        return stream.read(MAX_BYTES + 1)


def read_bytes(path: Path, name: str) -> bytes:
    """At most one byte past the limit, which is enough for `decode` to refuse it."""
    with _reading(name), path.open("rb") as file:
        return file.read(MAX_BYTES + 1)


def is_folder(path: Path) -> bool:
    with _reading(str(path)):
        return path.is_dir()


def entries(folder: Path) -> list[Path]:
    """A folder's files in name order. A broken link is included, so that reading it gives an error."""
    with _reading(str(folder)):
        return sorted(path for path in folder.iterdir() if path.is_file() or not path.exists())


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise Refusal("no such file or folder", "Check the path.", file=name) from None
    except OSError as error:
        raise Refusal(f"can't read it: {error.strerror}", "Check the path and its permissions.", file=name) from None


def _folder(folder: Path) -> Iterator[Source]:
    # A mounted ConfigMap changes by a swap of this link. Following it once gives files of one version.
    link, files = folder / "..data", []
    for path in entries(link.resolve() if is_folder(link) else folder):
        if not re.search(_IGNORED, path.name):
            name = str(folder / path.name)
            data = read_bytes(path, name)
            if path.suffix.lower() in _PATCH_SUFFIXES or _has_api_version(data):
                files.append(Source(name, decode(data, name)))
    is_kubeadm_folder = not any(API_VERSION in file.text for file in files)
    for file in files:
        yield from _sources_in(file, in_kubeadm_folder=is_kubeadm_folder)


def _has_api_version(data: bytes) -> bool:
    return any(API_VERSION.encode(encoding) in data for encoding in ("utf-8", "utf-16-le"))


def _sources_in(file: Source, *, in_kubeadm_folder: bool = False) -> Sequence[Source]:
    """The file itself, or the files that a DaemonSet or a values file holds."""
    is_empty = all(line.partition("#")[0].strip() in ("", "---") for line in file.text.splitlines())
    if is_empty and not kubeadm.may_be_empty(file.name, in_kubeadm_folder=in_kubeadm_folder):
        raise kubeadm.empty_file_refusal(file)
    if "DaemonSet" in file.text or "patches" in file.text:
        from podpatch.install.packing import sources_in

        for document in read_documents(file.text, file.name):
            found = sources_in(document.value) if isinstance(document.value, dict) else None
            if found is None:
                found = _in_chart_values(document, file.name)
            if found is not None:
                return found
    return [file]


def _in_chart_values(document: Document, file: str) -> tuple[Source, ...] | None:
    """The patches that the chart would install with these values, also as a subchart. None for another document."""
    path = ("podpatch",) if get(document.value, "podpatch", "patches") is not None else ()
    values = get(document.value, *path)
    if not isinstance(values, dict) or "patches" not in values or values.keys() & {"apiVersion", "kind", "pod"}:
        return None
    patches = values["patches"]
    if not isinstance(patches, dict):  # also null: a file that was cut off here must not remove every patch
        fix = "Write 'NAME.yaml: |' below it with the patch indented under that, or 'patches: {}' for none."
        line = document.line(*path, "patches")
        raise Refusal("'patches' must map file names to their text", fix, file=file, line=line)
    for name, text in patches.items():
        if not isinstance(text, str | None):
            line = document.line(*path, "patches", name)
            raise Refusal(f"the patch {name!r} must be text", "Put a | after the colon.", file=file, line=line)
    if get(values, "relay", "only") is True:
        return ()
    # Helm takes them in name order, and null for a removal.
    return tuple(Source(f"{file}/{name}", text) for name, text in sorted(patches.items()) if text is not None)
