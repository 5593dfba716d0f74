import json

import pytest

from podpatch.errors import Refusal
from podpatch.manifest.limits import MAX_BYTES, MAX_DEPTH, MAX_VALUES
from podpatch.manifest.text import decode
from podpatch.manifest.yaml import read_documents
from tests.manifest.cases import DIALECT


def read(text):
    [document] = read_documents(text, "f.yaml")
    return document


def refusal(text):
    with pytest.raises(Refusal) as caught:
        read_documents(text, "f.yaml")
    return str(caught.value)


def test_plain_scalars_mean_what_they_mean_to_the_kubelet():
    values = read("".join(f"- {text}\n" for text in DIALECT)).value
    assert dict(zip(DIALECT, map(repr, values), strict=True)) == {text: repr(it) for text, it in DIALECT.items()}


def test_scalars_and_keys_are_also_there_as_typed():
    document = read("a: [1.10, 010, no, null, '~']\non: &x {b: 1e3}\nc: *x")
    assert document.raw_value == {"a": ["1.10", "010", "no", None, "~"], "on": {"b": "1e3"}, "c": {"b": "1e3"}}
    assert document.line("on") == document.line("true") == 2


def test_json_is_read_as_json():
    document = read('\t{"a": [1.10, true, null],\n\t"b": "\\ud83d\\ude00\\/"}\t')
    assert document.value == {"a": [1.1, True, None], "b": "😀/"}
    assert document.raw_value["a"] == ["1.10", "true", None]
    assert document.line("b") == 2


def test_a_patch_may_be_in_flow_style():
    assert read("{a: [b]}").value == {"a": ["b"]}


def test_empty_documents_are_left_out():
    documents = read_documents("---\n# nothing\n---\na: 1\n...\n---\n\nb: 2\n---\n", "f")
    assert [(it.value, it.line()) for it in documents] == [({"a": 1}, 4), ({"b": 2}, 8)]
    assert read_documents("", "f") == []


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_line_is_that_of_the_key_or_item_or_its_nearest_parent(newline):
    document = read("# top\na:\n  b:\n  - x\n  -\n    c: 1\n".replace("\n", newline))
    paths = [(), ("a", "b"), ("a", "b", 1), ("a", "b", 1, "c"), ("a", "b", 7), ("a", "b", 0, "z"), ("z",)]
    assert [document.line(*path) for path in paths] == [2, 3, 5, 6, 3, 4, 2]


def test_an_alias_shares_nothing_with_its_anchor():
    value = read("a: &x {b: [1]}\nc: *x\nd: {<<: *x}").value
    value["a"]["b"].append(2)
    assert value["c"] == value["d"] == {"b": [1]}


def test_a_key_may_override_one_that_is_merged_in():
    assert read("<<: {a: 1}\na: 2").value == {"a": 2}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_text_is_read_as_windows_saves_it(encoding):
    assert decode("a: é\r\n".encode(encoding), "f") == "a: é\r\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a:\n  b: 1\n  b: 2\n", "f.yaml:3: duplicate key 'b': it is already on line 2"),
        ('{"a": 1,\n"a": 2}', "f.yaml:2: duplicate key 'a'"),
        ("a:\n\tb: 1\n", "f.yaml:2: YAML does not allow a tab here. Indent with spaces."),
        ("a:\n  b: 1\n  \tc: 1\n", "f.yaml:3: YAML does not allow a tab here"),
        ("a:\n  b: 1\n\xa0\xa0c: 2\n  d: 3\n", "f.yaml:3: this line has U+00A0"),
        ("a:\n\xa0\xa0b: 1\n", "f.yaml:2: this line has U+00A0"),
        ("a: 1\nb: 'open\nc: 2\n", "f.yaml:2: this is not valid YAML"),
        ("a: 1\nb: [open\n\n", "f.yaml:2: this is not valid YAML"),
        ("a: 1\nb\nc: 2\n", "f.yaml:2: this is not valid YAML"),
        ("a: 1\nb: &x [*x]", "f.yaml:2: the alias '*x' has no anchor before it"),
        ("a: &x 1\n---\nb: *x", "f.yaml:3: the alias '*x' has no anchor before it"),
        ("a: 1\nb: \x00", "f.yaml:2: the invisible character U+0000"),
        ("a: 1\nb: x\u2028y", "f.yaml:2: the invisible character U+2028"),
        ("a: 1\n\ufeff---\nb: 1", "f.yaml:2: the invisible character U+FEFF"),
        ('// note\n{\n"a": 1}', "f.yaml:1: // is not part of YAML or JSON"),
        ("```yaml\na: 1\n```", "f.yaml:1: ``` is not part of YAML or JSON"),
        ("a:\xa01\nb: 2\n", "f.yaml:1: this line has U+00A0"),
        ('{\n  "a": 1,\n  // note\n  "b": 2\n}', "f.yaml:3: // is not part of YAML or JSON"),
        ("a: !!int one", "f.yaml:1: 'one' is not a !!int"),
        ("a: !!binary a", "f.yaml:1: this !!binary value is not base64"),
        ('a: "\\UFFFFFFFF"', "f.yaml:1: this is not valid YAML"),
        ("%YAML 1.3\n---\na: 1", "f.yaml:1: this is not valid YAML"),
        ('["\\ud800"]', "f.yaml:1: a \\u escape names half a character"),
    ],
)
def test_a_mistake_is_named_with_its_line(text, message):
    assert refusal(text).startswith(message)


def test_a_file_past_the_size_limit_is_not_parsed():
    assert "larger than 1 MiB" in refusal("[" * (MAX_BYTES + 1))
    with pytest.raises(Refusal, match="larger than 1 MiB"):
        decode(b" " * (MAX_BYTES + 1), "f")


@pytest.mark.parametrize("nested", [lambda depth: "- " * depth + "a", lambda depth: "[" * depth + "1" + "]" * depth])
def test_nesting_is_limited(nested):
    assert json.dumps(read(nested(MAX_DEPTH)).value).count("[") == MAX_DEPTH
    for depth in (MAX_DEPTH + 1, 100_000):
        assert "nested more than 64 deep" in refusal(nested(depth))


def test_the_number_of_values_is_limited():
    assert "more than 20,000 values" in refusal(json.dumps([[]] * MAX_VALUES))


@pytest.mark.parametrize(
    ("first", "level", "message"),
    [
        ("x", "[*a{0}, *a{0}]", "more than 20,000 values"),
        ("{k: v}", "{{<<: [*a{0}, *a{0}]}}", "more than 20,000 values"),
        ("x" * 5000, "[*a{0}, *a{0}]", "aliases make the file larger"),
        ("x", "[*a{0}]", "nested more than 64 deep"),
    ],
    ids=["many", "merged", "long", "deep"],
)
def test_aliases_count_as_what_they_stand_for(first, level, message):
    assert message in refusal(f"- &a0 {first}\n" + "".join(f"- &a{n + 1} {level.format(n)}\n" for n in range(70)))
