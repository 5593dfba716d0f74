"""The folder that `snapshot` writes and `check` reads."""

from pathlib import Path

from podpatch.core.fleet.snapshot import BASES, INDEX, SnapshotBuilder, SnapshotIndex, read_index, write_index
from podpatch.errors import Refusal
from podpatch.manifest.text import decode


def load_index(folder: Path) -> SnapshotIndex:
    file = folder / INDEX
    return read_index(decode(read_saved(file), str(file)), str(file))


def read_saved(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        fix = "Take a snapshot with `podpatch snapshot DIR`, and keep the whole folder."
        raise Refusal(f"can't read it: {error.strerror}", fix, file=str(file)) from None


def save(folder: Path, builder: SnapshotBuilder, earlier_bases: set[str]) -> None:
    """Writes the index last, so an interrupted save leaves a usable snapshot. Deletes only bases that are obsolete."""
    files = {f"{BASES}/{name}": data for name, data in builder.bases.items()} | {INDEX: write_index(builder.index())}
    try:
        (folder / BASES).mkdir(parents=True, exist_ok=True)
        for name, data in files.items():
            (folder / ".partial").write_bytes(data)
            (folder / ".partial").replace(folder / name)
        for name in earlier_bases - builder.bases.keys():
            (folder / BASES / name).unlink(missing_ok=True)
    except OSError as error:
        raise Refusal(f"can't save the snapshot: {error.strerror}", file=error.filename or str(folder)) from None
