"""Gathers the image's files in the Dockerfile's build stage: Python, the given paths, and the libraries that they load.

    /usr/bin/python3 image_root.py ROOT PATH...

Each Debian package that gives a file keeps its entry in /var/lib/dpkg/status, which scanners read, and its licence.
"""

import os
import py_compile
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from importlib.util import cache_from_source
from pathlib import Path

SYSTEM = [
    *("/etc/debian_version", "/etc/os-release"),  # for scanners
    *("/etc/group", "/etc/nsswitch.conf", "/etc/passwd"),
    *("/etc/ssl/certs/ca-certificates.crt", "/usr/lib/ssl/cert.pem", "/usr/share/zoneinfo"),
    # glibc loads this when a thread is ended, so ldd does not name it.
    f"/usr/lib/{sysconfig.get_config_var('MULTIARCH')}/libgcc_s.so.1",
]
# Its bundle is made when it is installed, so dpkg knows no owner for that file.
UNLISTED_OWNERS = {"ca-certificates"}
LEFT_OUT = [
    *("__pycache__", "zoneinfo/localtime", "zoneinfo/posix", "zoneinfo/right"),
    *("bin/[aA]ctivate*", "bin/json*", "bin/watchmedo"),  # scripts that come with the venv and the libraries
    *(f"python3.*/{name}" for name in ("config-3*", "ensurepip", "pydoc_data", "sitecustomize.py", "test", "venv")),
    # Each of these would bring a library that podpatch never calls, with its memory and its vulnerabilities.
    *(f"lib-dynload/_{name}*" for name in ("bz2", "crypt", "curses", "dbm", "lzma", "sqlite3", "uuid")),
    *("lib-dynload/nis.*", "lib-dynload/readline.*"),
]


def output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def files_in(path: Path) -> Iterator[Path]:
    if any(path.match(pattern) for pattern in LEFT_OUT):
        return
    if path.is_dir() and not path.is_symlink():
        for child in path.iterdir():
            yield from files_in(child)
    else:
        yield path


def libraries_of(programs: list[Path]) -> set[Path]:
    listing = output("ldd", *programs)
    if "not found" in listing:
        sys.exit(f"A library is missing:\n{listing}")
    return set(map(Path, re.findall(r"\s(/\S+) \(0x", listing)))


def copy(path: Path, root: Path) -> set[Path]:
    """Copies a file with every symbolic link on the way to it. Returns the real places of what it copied."""
    copied, place = set(), Path("/")
    for name in path.parts[1:]:
        place = Path(os.path.normpath(place / name))
        target = root / place.relative_to("/")
        if place.is_symlink():
            if not target.is_symlink():
                target.symlink_to(place.readlink())
            copied |= copy(place.parent / place.readlink(), root)
            place = place.resolve()
        elif place.is_dir():
            target.mkdir(exist_ok=True)
        else:
            shutil.copy2(place, target)
            copied.add(place)
    return copied


def owners_of(files: set[Path]) -> set[str]:
    """dpkg may list a file under /lib that is really under /usr/lib."""
    owners = set()
    for listing in Path("/var/lib/dpkg/info").glob("*.list"):
        listed = map(Path, listing.read_text().splitlines())
        if any(file.parent.resolve() / file.name in files for file in listed):
            owners.add(listing.stem)
    return owners


def write_bytecode(root: Path) -> None:
    """Without docstrings, which would take over a MiB on every node. podpatch keeps its own, which are its help."""
    for source in root.rglob("*.py"):
        py_compile.compile(
            str(source),
            cache_from_source(source),
            f"/{source.relative_to(root)}",
            doraise=True,
            optimize=2,
            invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH,
        )


def main(root: Path, *paths: Path) -> None:
    python = Path(sys.executable)
    wanted = [python, Path(sysconfig.get_path("stdlib")), *map(Path, SYSTEM), *paths]
    files = {file for path in wanted for file in files_in(path)}
    files |= libraries_of([python, *(file for file in files if file.suffix == ".so")])
    root.mkdir()
    packages = sorted(owners_of({it for file in files for it in copy(file, root)}) | UNLISTED_OWNERS)

    for package in packages:
        copy(Path("/usr/share/doc", package.partition(":")[0], "copyright"), root)
    (root / "var/lib/dpkg").mkdir(parents=True)
    (root / "var/lib/dpkg/status").write_text(output("dpkg-query", "--status", *packages))
    for folder, mode in (("root", 0o700), ("tmp", 0o1777)):
        (root / folder).mkdir()
        (root / folder).chmod(mode)

    write_bytecode(root)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
