"""The Dockerfile's image, unpacked and run with no network. The tests on nodes show that the agent works in it."""

import json
import re
import tarfile

import pytest

from tests.e2e.harness.images import Images
from tests.e2e.harness.shell import REPOSITORY, run

PYTHON = "/opt/podpatch/bin/python"
IMPORT_EVERYTHING = """
import importlib, pkgutil, podpatch
for module in pkgutil.walk_packages(podpatch.__path__, "podpatch."):
    if module.name != "podpatch.__main__":
        importlib.import_module(module.name)
import encodings.idna, jsonpatch, tree_sitter_bash, truststore, watchdog.observers
"""


@pytest.fixture(scope="module")
def layers(tools, tmp_path_factory):
    folder = tmp_path_factory.mktemp("archive")
    Images(tools).save_agent(folder / "image.tar")
    run("tar", "--extract", "--file=image.tar", cwd=folder)
    (image,) = json.loads((folder / "manifest.json").read_text())
    return [folder / layer for layer in image["Layers"]]


@pytest.fixture(scope="module")
def root(layers, tmp_path_factory):
    root = tmp_path_factory.mktemp("root")
    for layer in layers:
        run("tar", "--extract", f"--file={layer}", cwd=root)
    return root


def in_image(root, *command):
    return run("/usr/bin/unshare", "--net", f"--root={root}", *command, env={"PATH": "/usr/local/bin:/usr/bin"})


def test_it_is_small_and_its_only_programs_are_python_and_podpatch(layers, root):
    assert sum(layer.stat().st_size for layer in layers) <= 80e6
    names = set()
    for layer in layers:
        with tarfile.open(layer) as tar:
            names.update(tar.getnames())
    programs = {name.rpartition("/")[2] for name in names if re.search(r"(^|/)s?bin/.", name)}
    assert {re.sub(r"[\d.]+$", "", it) for it in programs} == {"podpatch", "python"}
    assert [name for name in names if re.search(r"(^|/)(pip|ensurepip|setuptools)\b", name)] == []


def test_a_scanner_can_list_its_packages(root):
    listed = run("dpkg-query", f"--admindir={root}/var/lib/dpkg", "--show", "--showformat=${source:Package} ").stdout
    assert {"ca-certificates", "expat", "glibc", "openssl", "python3.13", "tzdata", "zlib"} <= set(listed.split())
    assert {"apt", "bash", "dash", "dpkg", "perl", "python-pip"}.isdisjoint(listed.split())
    assert "ID=debian" in in_image(root, PYTHON, "-c", "print(open('/etc/os-release').read())").stdout

    def by_name(pairs):
        return {re.sub(r"[-_.]", "-", name).lower(): version for name, version in pairs}

    locked = re.findall(r"(?m)^(\S+)==(\S+)", (REPOSITORY / "requirements/runtime.txt").read_text())
    installed = (it.parent.stem.rsplit("-", 1) for it in root.glob("opt/podpatch/lib/*/*/*.dist-info/METADATA"))
    assert by_name(installed) == by_name(locked)


def test_every_module_loads_from_bytecode(root):
    """What has none would be compiled at every start, since nothing can be written."""
    imports = in_image(root, PYTHON, "-IBv", "-c", IMPORT_EVERYTHING).stderr
    assert "run.cpython-313" in imports
    assert "agent.cpython-313" in imports
    assert re.findall(r"code object from (/\S+\.py)$", imports, re.MULTILINE) == []


def test_it_knows_time_zones_by_their_old_names_too(root):
    zones = ["UTC", "Europe/Berlin", "Australia/Lord_Howe", "US/Eastern", "Asia/Calcutta"]
    script = f"""
from datetime import datetime
from zoneinfo import ZoneInfo
print(*(datetime(2026, 7, 1, tzinfo=ZoneInfo(zone)).strftime("%z") for zone in {zones}))"""
    assert in_image(root, PYTHON, "-c", script).stdout == "+0000 +0200 +1030 -0400 +0530\n"


def test_it_trusts_the_public_authorities_and_prints_any_text(root):
    script = "import ssl; print(len(ssl.create_default_context().get_ca_certs()) > 100, '\\u00e9')"
    assert in_image(root, PYTHON, "-I", "-c", script).stdout == "True \u00e9\n"


def test_a_thread_can_be_ended(root):
    """As Python ends a daemon thread that wakes during its exit. Without libgcc, glibc aborts the process."""
    script = """
import ctypes
libc, thread = ctypes.CDLL(None), ctypes.c_ulong()
libc.pthread_create(ctypes.byref(thread), None, libc.pthread_exit, None)
print(libc.pthread_join(thread, None))"""
    assert in_image(root, PYTHON, "-c", script).stdout == "0\n"
