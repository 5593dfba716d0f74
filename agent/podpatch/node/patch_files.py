"""Reading what -p names: files, folders as editors and ConfigMap mounts leave them, and podpatch's DaemonSet."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from podpatch.errors import Refusal
from podpatch.manifest.limits import MAX_BYTES
from podpatch.manifest.text import decode
from podpatch.manifest.yaml import read_documents
from podpatch.patch.kubeadm import may_be_empty
from podpatch.patch.model import API_VERSION
from podpatch.patch.source import Source

_PATCH_SUFFIXES = (".yaml", ".yml", ".json")
# Copies that editors and people leave, such as sync.yaml~ and sync.yaml.old, and notes. Notepad adds .txt to the file
# itself, so that one counts.
_IGNORED = re.compile(r"^[.#]|~$|\.(ya?ml|json)\.(?!(txt|ya?ml|json)$)|\.(bak|old|orig|rej|swp|tmp|md)$", re.I)


def read_sources(paths: Sequence[Path]) -> tuple[Source, ...]:
    """The patch files in the order given, a folder's in name order. An empty folder has none."""
    return tuple(source for path in paths for source in (_folder(path) if is_folder(path) else _file(path, str(path))))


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
    data = folder / "..data"
    for path in entries(data.resolve() if is_folder(data) else folder):
        name = str(folder / path.name)
        if _IGNORED.search(path.name):
            continue
        if path.suffix.lower() in _PATCH_SUFFIXES or _has_api_version(read_bytes(path, name)):
            yield from _file(path, name)


def _has_api_version(data: bytes) -> bool:
    return any(API_VERSION.encode(encoding) in data for encoding in ("utf-8", "utf-16-le"))


def _file(path: Path, name: str) -> Sequence[Source]:
    text = decode(read_bytes(path, name), name)
    if not text.strip() and not may_be_empty(name):
        raise Refusal("the file is empty", f"Begin a patch with 'apiVersion: {API_VERSION}'.", file=name)
    if "DaemonSet" in text and (packed := _in_daemonset(text, name)) is not None:
        return packed
    return [Source(name, text)]


def _in_daemonset(text: str, name: str) -> tuple[Source, ...] | None:
    from podpatch.install.packing import sources_in

    found = (sources_in(it.value) for it in read_documents(text, name) if isinstance(it.value, dict))
    return next((sources for sources in found if sources is not None), None)
