import codecs
import json
from pathlib import Path

import pytest

from podpatch.errors import Refusal
from podpatch.node.patch_files import read_sources
from podpatch.patch.source import Source
from tests.patch.samples import ROOT

TEXT = "apiVersion: podpatch/v1\npod: kube-proxy\n"


def names(*paths):
    return [Path(source.name).name for source in read_sources(paths)]


def test_a_folder_is_read_in_name_order_without_leftovers(tmp_path):
    wanted = ["a.yml", "b.json", "c.YAML", "d", "e.yaml.txt"]
    for name in [*wanted, ".a.yml.swp", "a.yml~", "#a.yml#", "a.yml.bak", "a.yml.dpkg-old", "d.orig", "README.md"]:
        (tmp_path / name).write_text(TEXT)
    (tmp_path / "OWNERS").write_text("someone")
    (tmp_path / "old.yaml").mkdir()
    (tmp_path / ".#a.yml").symlink_to("nowhere")
    assert names(tmp_path) == wanted
    assert names(tmp_path / "d", tmp_path / "a.yml") == ["d", "a.yml"]


def test_a_mounted_configmap_gives_each_file_once(tmp_path):
    (tmp_path / "..2026_01_01").mkdir()
    (tmp_path / "..2026_01_01" / "a.yaml").write_text(TEXT)
    (tmp_path / "..data").symlink_to("..2026_01_01")
    (tmp_path / "a.yaml").symlink_to("..data/a.yaml")
    (tmp_path / "removed.yaml").symlink_to("..data/removed.yaml")
    assert read_sources([tmp_path]) == (Source(str(tmp_path / "a.yaml"), TEXT),)


@pytest.mark.parametrize(
    "data", [TEXT.encode("utf-8-sig"), TEXT.encode("utf-16"), codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be")]
)
def test_a_file_from_windows_reads_the_same(tmp_path, data):
    (tmp_path / "a.txt").write_bytes(data)
    assert [source.text for source in read_sources([tmp_path])] == [TEXT]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_that_begins_with_a_comment_is_not_empty(tmp_path, newline):
    text = f"# why\n{TEXT}".replace("\n", newline)
    (tmp_path / "a.yaml").write_bytes(text.encode())
    assert [source.text for source in read_sources([tmp_path])] == [text]


def test_an_empty_folder_is_no_patches_but_an_empty_or_missing_file_is_refused(tmp_path):
    assert read_sources([tmp_path]) == ()
    with pytest.raises(Refusal, match="no such file"):
        read_sources([tmp_path / "a.yaml"])
    (tmp_path / "a.yaml").write_text("\n")
    with pytest.raises(Refusal, match=r"a\.yaml: the file is empty"):
        read_sources([tmp_path])


def test_a_file_without_end_is_refused():
    with pytest.raises(Refusal, match="larger than"):
        read_sources([Path("/dev/zero")])


def test_our_daemonset_stands_for_the_patches_in_it(tmp_path):
    example = ROOT / "examples" / "faster-sync.yaml"
    assert read_sources([ROOT / "daemonset.yaml"]) == (Source(example.name, example.read_text()),)
    container = {"name": "podpatch", "env": [{"name": "PODPATCH_PATCHES", "value": f"--- # a.yaml\n{TEXT}# $$\n"}]}
    daemonset = {"kind": "DaemonSet", "spec": {"template": {"spec": {"containers": [container]}}}}
    (tmp_path / "live.json").write_text(json.dumps({"kind": "List", "items": [daemonset]}))
    assert read_sources([tmp_path]) == (Source("a.yaml", f"{TEXT}# $\n"),)
