import copy
import random
from decimal import Decimal

import pytest

from podpatch.manifest.quantity import parse_quantity
from podpatch.manifest.validate import new_problems, problems, shape_problems
from tests.manifest import generated
from tests.manifest.cases import INVALID, NOT_FOR_STATIC_PODS, VALID, pod

REFUSED = INVALID | NOT_FOR_STATIC_PODS


def said(found):
    return [f"{problem.cause}. {problem.fix}" for problem in found]


@pytest.mark.parametrize("words", REFUSED)
def test_one_mistake_is_one_problem(words):
    [problem] = problems(REFUSED[words])
    assert words in said([problem])[0]
    assert not problem.unknown_field


@pytest.mark.parametrize("kind", VALID)
def test_a_valid_pod_has_no_problem(kind):
    assert problems(VALID[kind]) == []


@pytest.mark.parametrize(
    ("field", "fix"),
    [
        ("resorces", "Did you mean 'resources'?"),
        ("Image", "Did you mean 'image'?"),
        ("privileged", "Does it belong under 'securityContext'?"),
        ("zzz", "The kubelet of Kubernetes 1.36 would ignore it: check its indentation."),
    ],
)
def test_an_unknown_field_gets_a_guess(field, fix):
    [problem] = problems(pod(container={field: "x"}))
    cause = f"spec.containers[main].{field} is not a field of a Pod"
    assert problem == (("spec", "containers", 0, field), cause, fix, True)


def test_what_the_base_already_has_passes_even_when_it_moves():
    base = pod(container={"future": 1, "args": [5]}, serviceAccountName="a")
    changed = copy.deepcopy(base)
    changed["spec"]["containers"][0].update(future=2, args=["-v", 5])
    changed["spec"]["containers"].insert(0, {"name": "side", "image": "i"})
    assert len(problems(changed)) == 3
    assert new_problems(base, changed) == []


def test_the_same_mistake_in_a_further_place_is_new():
    base = pod(container={"future": 1, "args": [5]})
    changed = pod(container={"future": 1, "args": [5, 5]})
    changed["spec"]["containers"].insert(0, {"name": "side", "image": "i", "future": 1})
    assert [problem.path[2:] for problem in new_problems(base, changed)] == [(0, "future"), (1, "args", 1)]


def test_removing_what_an_untouched_field_needs_is_a_new_problem():
    mount = {"volumeMounts": [{"name": "v", "mountPath": "/v"}]}
    [message] = said(new_problems(pod(container=mount, volumes=[{"name": "v"}]), pod(container=mount)))
    assert message.startswith("spec.containers[main].volumeMounts[/v].name is 'v', but the pod has no such volume")


def test_a_merge_patch_is_checked_for_names_and_types_only():
    container = {"name": "a", "$retainKeys": ["name"], "env": [{"$patch": "replace"}], "args": None, "gone": None}
    assert shape_problems({"spec": {"$setElementOrder/containers": [], "containers": [container]}}) == []
    assert said(shape_problems({"spec": {"$pach": "delete", "hostNetwork": "yes"}})) == [
        "spec.$pach is not a field of a Pod. Did you mean '$patch'?",
        "spec.hostNetwork must be true or false, not 'yes'. Write it with no quotes and no unit.",
    ]


def test_any_value_in_any_place_gives_problems_that_are_safe_to_print():
    rng = random.Random(1)
    for base in [*VALID.values(), *REFUSED.values()] * 5:
        changed = copy.deepcopy(base)
        owner, step = rng.choice(list(generated.places(changed)))
        owner[step] = generated.value(rng, 2)
        assert all(message.isprintable() for message in said(new_problems(base, changed) + shape_problems(changed)))


@pytest.mark.parametrize(
    ("value", "amount"),
    [("100m", "0.1"), ("1.5Gi", 3 << 29), ("2k", 2000), ("1e3", 1000), ("1E", 10**18), (0.5, "0.5"), ("-1", -1)],
)
def test_a_quantity_is_exact(value, amount):
    assert parse_quantity(value) == Decimal(amount)


@pytest.mark.parametrize("value", ["", "1 Gi", "1gi", "1mi", "1.2.3", "1e", True, None, [], float("inf")])
def test_anything_else_is_no_quantity(value):
    assert parse_quantity(value) is None
