"""Seeded, so that every run tries the same patches."""

import copy
import json
import random
from collections import Counter

from podpatch.errors import Refusal
from podpatch.manifest.pod import read_manifest
from podpatch.manifest.stamp import without_identity
from podpatch.manifest.validate import problems
from podpatch.patch.document import load_patches
from podpatch.patch.lint import patch_warnings
from podpatch.patch.rebase import rebase
from podpatch.patch.render import render
from podpatch.patch.schema import PATCH_KEYS
from podpatch.patch.source import Source
from tests.corpus import CORPUS, needs_corpus
from tests.patch.samples import API_SERVER, ETCD, GKE, as_manifest, container, flags

TEXTS = ["", "a", "no", "010", "1.10", "a b", "'", '"', "a: b", "#", "a\nb\n", " ", "\u00e9", "null", "$$", ";`"]
JUNK = [None, True, 0, 1.5, [], {}, [None], [[]], [{}], {"name": []}, [{"name": "x"}], {"$patch": "delete"}, *TEXTS]


def places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from places(child, (*path, key))


def spoilt(rng, value):
    """With one part of it replaced by something of any shape."""
    value = parent = copy.deepcopy(value)
    *steps, last = rng.choice(list(places(value))[1:])
    for step in steps:
        parent = parent[step]
    parent[last] = copy.deepcopy(rng.choice(JUNK))
    return value


def any_patch(rng, base):
    def pointer():
        return "".join(f"/{step}" for step in rng.choice(list(places(base.pod)))) + rng.choice(["", "", "/-", "/x"])

    op = rng.choice(["add", "remove", "replace", "move", "copy", "test"])
    parts = {
        "merge": spoilt(rng, base.pod),
        "jsonPatch": [{"op": op, "path": pointer(), "from": pointer(), "value": rng.choice(JUNK)}],
        "flags": {rng.choice(["v", "feature-gates", "name"]): rng.choice(JUNK)},
        "flagItems": {"feature-gates": {rng.choice(["add", "remove"]): rng.choice(JUNK)}},
        "files": {"/a": rng.choice(TEXTS)},
    }
    patch = {"apiVersion": "podpatch/v1", "pod": base.name, **dict(rng.sample(list(parts.items()), rng.randint(1, 2)))}
    return patch | ({rng.choice(list(PATCH_KEYS)): rng.choice(JUNK)} if rng.random() < 0.2 else {})


def load(*documents):
    return load_patches([Source(f"{n}.json", json.dumps(it, indent=1)) for n, it in enumerate(documents)])


def try_any_patches(seed):
    rng = random.Random(seed)
    base = rng.choice([GKE, API_SERVER, ETCD])
    try:
        base = as_manifest(spoilt(rng, base.pod)) if rng.random() < 0.3 else base
    except Refusal:
        return "no base"
    untouched = copy.deepcopy(base.pod)
    try:
        patches = load(*(any_patch(rng, base) for _ in range(rng.randint(1, 2))))
        rendered = render(base, patches)
        patch_warnings(patches)
    except Refusal as refusal:
        return "refused" if refusal.file.endswith(".json") and refusal.line else f"{seed}: no place in {refusal}"
    assert base.pod == untouched, seed
    assert len(problems(rendered.manifest.pod)) <= len(problems(base.pod)), seed
    assert rebase(base, rendered.manifest, rendered.manifest, rendered.applied) is base, seed
    try:
        rebase(base, rendered.manifest, as_manifest(spoilt(rng, rendered.manifest.pod)), rendered.applied)
    except Refusal:
        return "edit refused"
    return "rendered"


def test_any_patch_gives_a_valid_pod_or_a_refusal_with_a_line():
    outcomes = Counter(try_any_patches(seed) for seed in range(200))
    assert outcomes.keys() <= {"rendered", "refused", "edit refused", "no base"}
    assert min(outcomes["rendered"], outcomes["refused"]) > 10


def test_sound_patches_give_the_intended_pod():
    rng = random.Random(1)
    for _ in range(20):
        base = rng.choice([GKE, API_SERVER])
        note, variable, value = rng.choices(TEXTS, k=3)
        env = [{"name": "A", "value": variable}]
        parts = [
            {"merge": {"metadata": {"annotations": {"note": note}}}},
            {"jsonPatch": [{"op": "add", "path": "/spec/containers/0/env", "value": env}]},
            {"flags": {"hostname-override": value}},
        ]
        rng.shuffle(parts)
        rendered = render(base, load(*({"apiVersion": "podpatch/v1", "pod": base.name, **part} for part in parts)))
        result = read_manifest(rendered.manifest.data, "result")
        intended = copy.deepcopy(base.pod)
        intended["metadata"]["annotations"] = {"note": note}
        intended["spec"]["containers"][0] |= {"env": env, "command": container(result)["command"]}
        assert without_identity(result.pod) == intended
        assert flags(result) == {**flags(base), "hostname-override": [value]}


@needs_corpus
def test_a_patch_that_changes_nothing_gives_the_same_bytes():
    paths = sorted((CORPUS / "manifests").glob("*proxy*"))
    assert paths
    for path in paths:
        base = read_manifest(path.read_bytes(), path.name)
        patches = load({"apiVersion": "podpatch/v1", "pod": base.name, "merge": {"kind": "Pod"}})
        assert render(base, []).manifest.data == render(base, patches).manifest.data == path.read_bytes()
