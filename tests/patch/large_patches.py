"""Each patch operation with any number of entries, for the test of linear growth and for its benchmark."""

import json

from podpatch.patch.document import load_patches
from podpatch.patch.render import render
from podpatch.patch.source import Source
from podpatch.patch.summary import patch_differences
from tests.patch.samples import GKE, control_plane

PLAIN = control_plane("app", "--v=1")
ENV = "/spec/containers/0/env"


def _merge(name, **fields):
    return {"merge": {"spec": {"containers": [{"name": name, **fields}]}}}


def _env(count):
    return [{"name": f"V{it}", "value": "x"} for it in range(count)]


def _sidecar(number):
    return {"name": f"c{number}", "image": "a", "resources": {"requests": {"cpu": "1"}}}


def _appends(path, values):
    return [{"op": "add", "path": f"{path}/-", "value": value} for value in values]


# name: (the base, the patch for a count of entries, the most entries that the limit on values allows)
OPERATIONS = {
    "merge of env": (GKE, lambda n: _merge("kube-proxy", env=_env(n)), 3900),
    "merge of labels": (GKE, lambda n: {"merge": {"metadata": {"labels": {f"l{it}": "x" for it in range(n)}}}}, 3900),
    "merge of args": (PLAIN, lambda n: _merge("app", args=[f"--f{it}=x" for it in range(n)]), 3900),
    "jsonPatch of env": (
        GKE,
        lambda n: {"jsonPatch": [{"op": "add", "path": ENV, "value": []}, *_appends(ENV, _env(n))]},
        1700,
    ),
    "jsonPatch of labels": (
        GKE,
        lambda n: {"jsonPatch": [{"op": "add", "path": f"/metadata/labels/l{it}", "value": "x"} for it in range(n)]},
        2700,
    ),
    "flags": (PLAIN, lambda n: {"flags": {f"f{it}": "x" for it in range(n)}}, 3900),
    "flags, removed": (PLAIN, lambda n: {"flags": {"v": "2"} | {f"f{it}": None for it in range(n)}}, 3900),
    "flags, repeated": (PLAIN, lambda n: {"flags": {"f": [f"x{it}" for it in range(n)]}}, 3900),
    "flags, keys": (PLAIN, lambda n: {"flags": {"f": {f"k{it}": "x" for it in range(n)}}}, 3900),
    "flags in a shell line": (GKE, lambda n: {"flags": {"vmodule": {f"k{it}": "1" for it in range(n)}}}, 3900),
    "flagItems": (PLAIN, lambda n: {"flagItems": {"f": {"add": [f"x{it}" for it in range(n)]}}}, 3900),
    "files": (PLAIN, lambda n: {"files": {f"/etc/app/{it}": "x" for it in range(n)}}, 1000),
}

# name: (the base, a patch that draws a warning for each of its entries)
FUTURE = control_plane("kube-scheduler", "--v=1", version="v1.99.0")
WARNINGS = {
    "flags": (FUTURE, lambda n: {"flags": {f"f{it}": "x" for it in range(n)}}),
    "appended flags": (
        FUTURE,
        lambda n: {"jsonPatch": _appends("/spec/containers/0/command", [f"--f{it}=x" for it in range(n)])},
    ),
    "fields": (FUTURE, lambda n: {"merge": {"spec": {f"f{it}": "x" for it in range(n)}}}),
    "requests": (PLAIN, lambda n: {"merge": {"spec": {"containers": list(map(_sidecar, range(n)))}}}),
}
# name: the patch with a given number, in a set whose patches do not make the pod larger
PATCH_SETS = {
    "patches, one for each pool": lambda n: {"nodes": f"pool=p{n}", "flags": {"v": str(n)}},
    "patches that agree": lambda n: {"flags": {"v": "3"}, "health": {"timeout": "30s"}},
}


def sources(base, bodies):
    head = {"apiVersion": "podpatch/v1", "pod": base.name}
    return [Source(f"{number}.json", json.dumps(head | body)) for number, body in enumerate(bodies)]


def _summary(base, bodies):
    return patch_differences(base.pod, render(base, load_patches(sources(base, bodies)), {"pool": "p1"}).applied)


def preview_set(kind, count):
    return _summary(PLAIN, map(PATCH_SETS[kind], range(count)))


def preview(operation, count):
    """What `diff --summary` does. The second patch makes it look for conflicts."""
    base, body, _ = OPERATIONS[operation]
    return _summary(base, [body(count), {"merge": {"spec": {"hostPID": True}}}])
