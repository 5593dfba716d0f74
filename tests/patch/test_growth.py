"""Work is counted in function calls, which don't depend on how busy the machine is."""

import cProfile
import pstats
from functools import partial

import pytest

from podpatch.patch.document import load_patches
from podpatch.patch.render import render
from tests.patch.large_patches import OPERATIONS, PATCH_SETS, WARNINGS, preview, preview_set, sources
from tests.patch.samples import refusal


def calls(work, count):
    profile = cProfile.Profile()
    profile.runcall(work, count)
    return pstats.Stats(profile).total_calls


def assert_linear(work):
    work(2)  # imports and caches
    small, medium, large = (calls(work, count) for count in (20, 80, 140))
    assert 0 < large - medium < 1.1 * (medium - small)


@pytest.mark.parametrize("operation", OPERATIONS)
def test_each_further_entry_costs_the_same(operation):
    assert_linear(partial(preview, operation))


@pytest.mark.parametrize("kind", WARNINGS)
def test_each_further_warning_costs_about_the_same_and_none_is_lost(kind):
    base, body = WARNINGS[kind]

    def warn(count):
        assert len(render(base, load_patches(sources(base, [body(count)]))).warnings) >= count

    warn(2)
    small, large = calls(warn, 40), calls(warn, 160)
    assert large < 5 * small  # quadratic would be 16 times


@pytest.mark.parametrize("kind", PATCH_SETS)
def test_each_further_patch_costs_the_same(kind):
    assert_linear(partial(preview_set, kind))


@pytest.mark.parametrize(
    ("operation", "words"),
    [
        ("{op: remove, path: /spec/absent}", "the pod has no '/spec/absent'"),
        ("{op: move, from: /spec/volumes, path: /absent/volumes}", "the pod has no '/absent'"),
        ("{op: add, path: /spec/hostPID, value: maybe}", "spec.hostPID"),
        ("{op: remove, path: /spec/volumes/0}", "volumeMounts"),
        ("{op: remove, path: /kind}", "can't change kind"),
        ("{op: add, path: /spec/containers/0/command/2, value: exec kube-proxy --v=x}", "'v'"),
    ],
)
@pytest.mark.parametrize("position", [0, 4, 9])
def test_an_error_has_the_line_of_its_operation_among_many(operation, words, position):
    operations = [f"{{op: add, path: /metadata/labels/l{number}, value: x}}" for number in range(9)]
    operations.insert(position, operation)
    message = refusal("jsonPatch:\n- " + "\n- ".join(operations))
    assert message.startswith(f"a.yaml:{4 + position}: ")
    assert words in message


def test_operations_can_neither_double_nor_nest_the_pod_without_limit():
    copies = "".join(f"\n- {{op: copy, from: /spec, path: /spec/a{number}}}" for number in range(30))
    assert "where 'copy' is refused" in refusal(f"jsonPatch:{copies}")
    nest = "\n- {op: add, path: /b, value: {}}\n- {op: move, from: /a, path: /b/a}\n- {op: move, from: /b, path: /a}"
    assert "nests the pod too deeply" in refusal(f"jsonPatch:\n- {{op: add, path: /a, value: 1}}{nest * 70}")
