import copy
import json
import re

import pytest

from podpatch.errors import Refusal
from podpatch.manifest import splice
from podpatch.manifest.pod import read_manifest
from podpatch.manifest.splice import rewrite
from tests.manifest import generated
from tests.manifest.cases import DIALECT, READABLE, YAML, pod

HEAD = "apiVersion: v1\nkind: Pod\nmetadata: {name: p}\nspec: {containers: [{name: c}]}\n"

# Old text, and the text that it must become. The change that is asked for is the difference in their data.
EDITS = {
    "a value keeps its spacing and comment": ("a:   one   # why\nb: 2\n", "a:   two   # why\nb: 2\n"),
    "a value keeps its quotes": ("a: 'x'\nb: \"x\"\n", "a: 'it''s'\nb: \"z\"\n"),
    "untouched spellings stay": ("a: 0644\nb: yes\nc: ~\nd: 1\n", "a: 0644\nb: yes\nc: ~\nd: 2\n"),
    "true is not 1": ("a: 1\n", "a: true\n"),
    "new keys go where the pod has them": ("b: 1\nd: 1\n", "a: 1\nb: 1\nc: 1\nd: 1\ne: 1\n"),
    "new items take their neighbours' quotes": ('a:\n- "x"\n- "z"\n', 'a:\n- "x"\n- "new"\n- "z"\n'),
    "quotes that were needed are not copied": ('a:\n- "1"\n', 'a:\n- "1"\n- new\n'),
    "new blocks take the file's indentation": (
        "a:\n    b:\n      - x\n",
        "a:\n    b:\n      - x\n    c:\n        d:\n          - e: 1\n            f: []\n",
    ),
    "a null is filled": ("a:  # why\nb: null\nc: 1\n", "a:  # why\n  k: v\nb:\n  k: v\nc: 1\n"),
    "an empty mapping is filled": ("a: {}  # why\n", "a:  # why\n  k: v\n"),
    "a block is emptied": ("a: # why\n- x\nb:\n  k: v\n", "a: [] # why\nb: {}\n"),
    "comments stay above their items": ("a:\n# x\n- x\n\n# z\n- z\n", "a:\n- new\n# x\n- x\n- too\n\n# z\n- z\n"),
    "comments move with their items": ("a:\n# x\n- x # 1\n# z\n- z # 2\n", "a:\n# z\n- z # 2\n# x\n- x # 1\n"),
    "a comment line outlives the item below it": ("a:\n# all\n- x # x\n- z\n", "a:\n# all\n- z\n"),
    "a changed flag keeps its comment": ("a:\n- --a=1 # a\n- --b=1 # b\n", "a:\n- --b=2 # b\n- --c=1\n"),
    "a named item is edited where it is": (
        "a:\n- name: x # x\n  v: 1\n",
        "a:\n- name: new\n  v: 1\n- name: x # x\n  v: 2\n",
    ),
    "the key on the dash's line goes": ("a:\n-   b: 1\n    c: 2\n", "a:\n-   c: 2\n"),
    "a key comes onto the dash's line": ("a:\n- c: 2\n", "a:\n- b: 1\n  c: 2\n"),
    "no final newline is added": ("a: 1", "a: 1\nb: 2"),
    "later documents stay": ("a: 1\n# end\n---\na: 1\n", "a: 1\nb: 2\n# end\n---\na: 1\n"),
    "the last of two keys is edited": ("a: 1\na: 2\n", "a: 1\na: 3\n"),
    "both of two keys are removed": ("a: 1\nb: 1\na: 2\n", "b: 1\n"),
    "flow style stays": ("a: { b: 1, c: [x,z] }\n", "a: { c: [new,x,z], d: {e: 1} }\n"),
    "flow style quotes what it must": ("a: [x]\n", 'a: [x, "p,q"]\n'),
    "flow style over lines keeps its comments": (
        "a: [\n  x, # x\n  # z\n  z # last\n]\n",
        "a: [\n  # z\n  z, # last\n  new\n]\n",
    ),
    "a trailing comma stays": ("a: [\n  x,\n]\n", "a: [\n  x,\n  z,\n]\n"),
    "many lines become a literal block": ("a: x # why\n", "a: | # why\n  one\n\n    two\nb: |2-\n   x\n  z\n"),
    "a literal block keeps its lines": (
        "a: | # why\n    run \\\n      --a=1 \\\n      --b\n\n# end\n",
        "a: | # why\n    run \\\n      --a=2 \\\n      --b \\\n      --c\n\n# end\n",
    ),
    "a folded block keeps its line breaks": (
        "a: >-\n  run --a=1 --b\n  --c --d\n  --e\n",
        "a: >-\n  run --a=2 --b\n  --d\n  --e\n",
    ),
    "one flag a line stays so": ("a: >\n  run\n  --a\n  --b\n  2>&1\n", "a: >\n  run\n  --b\n  --c=1\n  2>&1\n"),
    "a wrapped line takes a flag in its line": ("a: run\n  --a --b 2>&1\n", "a: run\n  --a --b --c 2>&1\n"),
    "a plain scalar keeps its line breaks": ("a: run --a=1\n  --b=1\n", "a: run --a=2\n  --b=2\n"),
    "a plain scalar gets quotes when it must": ("a: run\n  --b=1\n", 'a: "run --b=x: z"\n'),
    "quoted scalars keep their line breaks": (
        "a: 'run --a=1\n  --b'\nb: \"run --a=1\\\n  \\ --b 2\\u003ex\"\n",
        "a: 'run --a=''x''\n  --b'\nb: \"run --a=\\\"\\\n  \\ --b 2\\u003ex\"\n",
    ),
    "an edit through an alias leaves the anchor": ("a: &x {k: 1}\nb: *x\n", "a: &x {k: 1}\nb:\n  k: 2\n"),
    "an edit of an anchor leaves its aliases' data": ("a: &x 1\nb: *x\n", "a: &x 2\nb: 1\n"),
    "an alias stays if both places change alike": ("a: &x [1]\nb: *x\n", "a: &x [2]\nb: *x\n"),
    "an alias outlives its anchor": ("a: &x 1\nb: *x\n", "b: 1\n"),
    "an alias is never moved before its anchor": ("a:\n- &x p\n- k: *x\n", "a:\n- k: p\n- &x p\n"),
    "a merged key is overridden": ("a: &x {k: 1}\nb:\n  <<: *x\n", "a: &x {k: 1}\nb:\n  <<: *x\n  k: 2\n"),
    "a merged key is removed": ("a: &x {k: 1, m: 2}\nb:\n  <<: *x\n", "a: &x {k: 1, m: 2}\nb:\n  m: 2\n"),
    "a block is kept from swallowing a comment": ("a: x\n    # why\n", 'a: "x\\nz"\n    # why\n'),
    "a block at the very end gains no newline": ("a: |\n  x\n  z", "a: |-\n  x\n  z\nb: 1"),
    "a block keeps the blank lines that it holds": ("a: |+\n  x\n\n", "a: |+\n  x\n\nb: 1\n"),
    "a comment that touched a bracket is set off": ("a: []# why\n", "a: # why\n- x\n"),
    "a key with no colon is not given the next key's": ("? a\n:b: 1\n", "a: 2\n:b: 1\n"),
    "a comma is kept off a value that is left out": ("a: {b: }\n", "a: {b: , c: 1 }\n"),
    "a Unicode line break is escaped": ("a: run\n  x\n", 'a: "run x\\u2028z"\n'),
    "a value that is left out ends with its line": ("a:\nb: [\n  1]\n", "a:\nb: [\n  2]\n"),
}


def read(text):
    return read_manifest(text.encode(), "f")


@pytest.mark.parametrize("newline", ["\n", "\r\n"], ids=["LF", "CRLF"])
@pytest.mark.parametrize("name", EDITS)
def test_edit(name, newline):
    old, new = ((HEAD + text).replace("\n", newline) for text in EDITS[name])
    assert rewrite(read(old), read(new).pod).data.decode() == new


def test_the_same_pod_gives_the_same_manifest():
    manifest = read(YAML)
    assert rewrite(manifest, dict(reversed(manifest.pod.items()))) is manifest


@pytest.mark.parametrize("text", [text for text, value in DIALECT.items() if value != text] + ["1:30", "12e45678"])
def test_a_string_that_could_be_taken_for_something_else_is_quoted(text):
    manifest = read(HEAD)
    assert rewrite(manifest, {**manifest.pod, text: text}).data.decode() == f'{HEAD}"{text}": "{text}"\n'


@pytest.mark.parametrize("layout", [{}, {"separators": (",", ":")}, {"indent": 4}, {"indent": "\t"}])
def test_json_stays_json_in_its_own_layout(layout):
    old = pod(metadata={"labels": {}}, container={"args": ["-a", "-b"], "tty": True})
    new = pod(metadata={"labels": {"a": "b"}}, container={"args": ["-b", "x\ny"], "env": [{"name": "é"}]})
    result = rewrite(read(json.dumps(old, **layout)), new, {("metadata", "labels", "a"): "no place for this"})
    assert result.data.decode() == json.dumps(new, ensure_ascii=False, **layout)


def test_json_keeps_its_escapes():
    text = json.dumps(pod(container={"args": ["run --a=1 2>x"]})).replace(">", "\\u003e")
    assert rewrite(read(text), pod(container={"args": ["run --a=2 2>x"]})).data.decode() == text.replace("a=1", "a=2")


@pytest.mark.parametrize("kind", READABLE)
def test_every_way_to_save_a_file_survives(kind):
    old = READABLE[kind]
    manifest = read_manifest(old, "f")
    changed = copy.deepcopy(manifest.pod)
    changed["spec"]["containers"][0]["name"] = "gain"
    assert [(a, b) for a, b in zip(old, rewrite(manifest, changed).data, strict=True) if a != b] == [tuple(b"mg")]


def test_a_written_scalar_gets_its_comment_once():
    manifest = read(YAML)
    for uid in ("one", "two"):
        changed = {**manifest.pod, "metadata": {"name": "web", "uid": uid}}
        manifest = rewrite(manifest, changed, {("metadata", "uid"): "delete\nme"})
        assert manifest.data.decode() == YAML.replace("web\n", f"web\n  uid: {uid}  # delete me\n")
    assert rewrite(manifest, read(YAML).pod).data.decode() == YAML


def test_a_wrong_splice_is_never_returned(monkeypatch):
    monkeypatch.setattr(splice._Splicer, "document", lambda self, pod: HEAD + "a: 3\n")
    with pytest.raises(Refusal, match="f:5: 'a' can't be changed"):
        rewrite(read(HEAD + "a: 1\n"), read(HEAD + "a: 2\n").pod)


def test_a_result_that_is_no_pod_is_refused():
    with pytest.raises(Refusal, match="the changed manifest can't be used: the pod has no containers"):
        rewrite(read(YAML), pod(containers=[]))


def test_any_change_to_any_file_gives_the_intended_pod_in_the_same_form():
    for seed in range(200):
        old = read_manifest(generated.manifest_bytes(seed), "f")
        wanted = generated.changed(old.pod, seed)
        new = read_manifest(rewrite(old, wanted).data, "f")
        assert json.dumps(new.pod, sort_keys=True) == json.dumps(wanted, sort_keys=True), seed
        assert new.document.is_json == old.document.is_json, seed
        assert new.data.startswith(old.data.partition(b"extra")[0]), seed
        assert set(re.findall(rb"\r?\n", new.data)) <= (set(re.findall(rb"\r?\n", old.data)) or {b"\n"}), seed


def test_a_new_key_anywhere_only_adds_text_and_removing_it_restores_the_file():
    for seed in range(100):
        old = read_manifest(generated.manifest_bytes(seed), "f")
        if re.search(rb"\*a|k: v", old.data) or not old.data.endswith(b"\n"):
            continue  # an alias may have to be written out, a pair may need braces, and a last block another header
        wanted = copy.deepcopy(old.pod)
        for owner, step in list(generated.places(wanted)):
            if isinstance(owner[step], dict) and owner[step]:
                owner[step]["added"] = ["x"]
        new = rewrite(old, wanted)
        rest = iter(new.data)
        assert all(byte in rest for byte in old.data), seed
        assert rewrite(new, old.pod).data == old.data, seed
