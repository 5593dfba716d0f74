"""kubectl shares the kubelet's YAML library: it must read what podpatch reads, and what podpatch means to write."""

import copy
import json
import re
import textwrap
from collections import Counter
from pathlib import Path

import pytest

from podpatch.manifest import stamp
from podpatch.manifest.pod import read_manifest
from podpatch.manifest.splice import rewrite
from podpatch.patch.document import load_patches
from podpatch.patch.render import render
from podpatch.patch.source import Source
from tests.corpus import CORPUS
from tests.e2e.harness.shell import run
from tests.manifest import generated
from tests.manifest.cases import DIALECT, SYNTAX, YAML

ROOT = Path(__file__).parents[3]


@pytest.fixture
def kubectl_reads(tools, tmp_path):
    def read(files):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        folder.mkdir()
        for number, data in enumerate(files):
            (folder / f"{number:05}.yaml").write_bytes(data)
        command = ["patch", "--local", f"--filename={folder}", "--type=json", "--patch=[]", "--output=json"]
        output = run(tools.path("kubectl"), *command, "--show-managed-fields").stdout
        return [json.loads(text) for text in re.findall(r"(?ms)^\{.*?^\}", output)]

    return read


@pytest.fixture(params=["sample", "corpus"])
def manifests(request):
    if request.param == "corpus" and not CORPUS.is_dir():
        pytest.skip(f"{CORPUS} is not there")
    files = CORPUS.glob("manifests/*") if request.param == "corpus" else [ROOT / "tests/fixtures/kube-proxy.manifest"]
    return [read_manifest(file.read_bytes(), file.name) for file in sorted(files) if file.suffix != ".tsv"]


def exactly(value):
    """So that true differs from 1."""
    return json.dumps(value, sort_keys=True)


def patched(manifest, **fields):
    container = manifest.pod["spec"]["containers"][0]["name"]
    patch = {"apiVersion": "podpatch/v1", "pod": manifest.name, "container": container, **fields}
    return render(manifest, load_patches([Source("patch.json", json.dumps(patch))])).manifest


def assert_only_added(old, new, words, places):
    """Every old byte is still there, no other words are new, and at most one old line a place has changed."""
    rest = iter(new.data)
    assert all(byte in rest for byte in old.data), old.file
    before, after = (Counter(re.findall(r"[\w/=-]+", it.data.decode())) for it in (old, new))
    expected = {*words.split(), "-", "annotations", "podpatch/revision", stamp.content_hash(new.pod)}
    assert set(after - before) <= expected, old.file
    assert (Counter(old.data.splitlines()) - Counter(new.data.splitlines())).total() <= places, old.file


def test_scalars_and_syntax_mean_what_the_quick_tests_say(kubectl_reads):
    cases = {f"- {text}": [value] for text, value in DIALECT.items()} | SYNTAX
    pods = kubectl_reads(f"{YAML}extra:\n{textwrap.indent(text, '  ')}\n".encode() for text in cases)
    assert dict(zip(cases, (exactly(pod["extra"]) for pod in pods), strict=True)) == {
        text: exactly(value) for text, value in cases.items()
    }


def test_generated_files_and_edits_are_read_alike(kubectl_reads):
    # kubectl adds a missing final newline, which the kubelet does not, and which would change a block at the end.
    files = (generated.manifest_bytes(seed) for seed in range(1000, 2000))
    olds = [read_manifest(data, "f") for data in files if data.endswith(b"\n")]
    news = [rewrite(old, generated.changed(old.pod, seed)) for seed, old in enumerate(olds)]
    for manifest, pod in zip(olds + news, kubectl_reads(it.data for it in olds + news), strict=True):
        assert exactly(pod) == exactly(manifest.pod), manifest.data


def test_a_merge_changes_only_the_lines_concerned(manifests, kubectl_reads):
    results, intended = [], []
    for manifest in manifests:
        pod = copy.deepcopy(manifest.pod)
        container = pod["spec"]["containers"][0]
        variable = {"name": "ADDED", "value": "yes"}
        container["env"] = [variable, *(container.get("env") or [])]
        pod["metadata"]["labels"] = {**(pod["metadata"].get("labels") or {}), "added": "0644"}
        spec = {"containers": [{"name": container["name"], "env": [variable]}]}
        results.append(patched(manifest, merge={"metadata": {"labels": {"added": "0644"}}, "spec": spec}))
        intended.append(stamp.with_content_hash(pod))
        assert_only_added(manifest, results[-1], "env name ADDED value yes labels added 0644", places=3)
    assert kubectl_reads(it.data for it in results) == intended


def test_a_flag_edit_changes_only_the_lines_concerned(manifests, kubectl_reads):
    def words(pod):
        container = pod["spec"]["containers"][0]
        return " ".join([*container.pop("command", []), *container.pop("args", [])])

    manifests = [it for it in manifests if words(copy.deepcopy(it.pod))]  # else the flags are inside the image
    results = [patched(manifest, flags={"vmodule": "added=4"}) for manifest in manifests]
    olds, news = (kubectl_reads(it.data for it in group) for group in (manifests, results))
    for manifest, result, old, new in zip(manifests, results, olds, news, strict=True):
        assert_only_added(manifest, result, "--vmodule=added=4 --vmodule added=4", places=2)
        assert new == result.pod
        assert re.subn(" --vmodule[= ]added=4", "", words(new)) == (words(old), 1)
        assert stamp.without_identity(new) == stamp.without_identity(old)
