"""The tables of versions that can't be installed exist only in the repository, so the generator must keep them."""

import shutil

import pytest

from podpatch.programs import flag_table
from podpatch.programs.flag_table import TABLES, nearest_table, tables_of
from tools import flag_tables


@pytest.fixture
def copied(tmp_path, monkeypatch):
    shutil.copytree(TABLES, tmp_path, dirs_exist_ok=True)
    for module in (flag_table, flag_tables):
        monkeypatch.setattr(module, "TABLES", tmp_path)
    yield tmp_path
    tables_of.cache_clear()


@pytest.mark.parametrize("file", sorted(TABLES.glob("*.json")), ids=lambda it: it.stem)
def test_storing_a_version_again_changes_no_byte(copied, file):
    flag_tables.store(file.stem, tables_of(file.stem)[0])
    assert (copied / file.name).read_bytes() == file.read_bytes()


def test_kube_proxy_1_35_and_1_36_survive_a_new_table_for_1_34(copied):
    """Each version is stored as its differences from the one before, so a change to 1.34 could leak into them."""
    before = {it.minor: it for it in tables_of("kube-proxy")}
    old = nearest_table("kube-proxy", (1, 34))
    types = {name: kind for name, kind in old.types.items() if name != "proxy-mode"} | {"new-flag": "bool"}
    new = old._replace(version=(1, 34, 99), types=types, gates={"NewGate": "ALPHA false"})

    flag_tables.store("kube-proxy", new)

    assert {(1, 35), (1, 36)} <= before.keys()
    assert {it.minor: it for it in tables_of("kube-proxy")} == before | {(1, 34): new}
