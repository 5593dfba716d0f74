"""The manual's tables agree with the code."""

import ast
import inspect
import re

from podpatch.core.rollout.ledger import Phase
from podpatch.core.rollout.phases import transition
from podpatch.patch.schema import HEALTH_KEYS, PATCH_KEYS
from podpatch.runtime.metrics import HELP
from tests.docs.manual import read


def test_the_table_of_phases_has_a_row_for_each_arm_of_the_transition_in_order():
    def phases_and_event(arm):
        phases, event = arm.pattern.patterns
        names = [Phase[node.attr].value for node in ast.walk(phases) if isinstance(node, ast.Attribute)]
        return ", ".join(names) or "any", event.cls.id

    arms = [node for node in ast.walk(ast.parse(inspect.getsource(transition))) if isinstance(node, ast.match_case)]
    section = read("docs/design.md").split("## Phases")[1].split("## ")[0]
    assert re.findall(r"^\| (.+?) \| `(\w+)`", section, re.MULTILINE) == list(map(phases_and_event, arms))


def test_every_metric_is_listed():
    assert set(re.findall(r"`(podpatch_\w+)`", read("docs/monitoring.md"))) == set(HELP)


def test_every_key_of_a_patch_is_explained():
    page = read("docs/patches.md")
    assert [key for key in (*PATCH_KEYS, *HEALTH_KEYS) if not re.search(rf"`{key}[`:]|^{key}:", page, re.M)] == []
