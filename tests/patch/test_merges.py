import json

import pytest

from podpatch.errors import Refusal
from podpatch.manifest.compare import same
from podpatch.patch.merges import apply_operations, check_operation, json_merge
from tests.corpus import CORPUS, needs_corpus


def vectors(name):
    return [case for case in json.loads((CORPUS / "vectors" / name).read_text()) if not case.get("disabled")]


def outcome(document, operations):
    try:
        return apply_operations(document, dict(enumerate(map(check_operation, operations))))
    except Refusal:
        return "refused"


@needs_corpus
@pytest.mark.parametrize("name", ["tests.json", "spec_tests.json"])
def test_the_json_patch_vectors_pass(name):
    cases = vectors(name)
    wrong = [it for it in cases if not same(outcome(it["doc"], it["patch"]), it.get("expected", "refused"))]
    assert (len(cases) > 10, wrong) == (True, [])


@needs_corpus
def test_the_merge_patch_vectors_pass():
    cases = vectors("rfc7386_appendix_a.json")
    assert len(cases) == 15
    assert [json_merge(it["doc"], it["patch"]) for it in cases] == [it["expected"] for it in cases]


def test_a_merge_patch_replaces_lists_and_null_removes():
    assert json_merge({"a": [1], "b": {"c": 1, "d": 2}}, {"a": [2], "b": {"c": None}}) == {"a": [2], "b": {"d": 2}}


def test_an_operation_changes_one_place_and_not_what_it_is_given():
    shared = {"x": 1}
    result = apply_operations({"a": shared, "b": shared}, {0: {"op": "remove", "path": "/a/x"}})
    assert (result, shared) == ({"a": {}, "b": {"x": 1}}, {"x": 1})
