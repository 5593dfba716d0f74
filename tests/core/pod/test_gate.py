"""The restart gate's rules, and their table in the manual."""

import re
from pathlib import Path

from podpatch.core.pod.gate import RestartKind, rules

MANUAL = Path(__file__).parents[3] / "docs/contributing.md"
COLUMNS = (RestartKind.CHANGE, RestartKind.IN_PLACE, RestartKind.REVERT, RestartKind.REPAIR, RestartKind.ROLLBACK)


def test_the_documented_table_has_every_blocker_in_order_with_what_it_holds_back():
    section = MANUAL.read_text().split("### The restart gate")[1].split("###")[0]
    rows = [[cell.strip(" `") for cell in row.split("|")[1:-1]] for row in re.findall(r"^\| `.*", section, re.M)]
    documented = [(name, [cell == "yes" for cell in cells]) for name, _, *cells in rows]
    assert documented == [(name, [kind in rule.applies_to for kind in COLUMNS]) for name, rule in rules().items()]


def test_no_two_blockers_have_the_same_place_in_the_order():
    assert len({rule.order for rule in rules().values()}) == len(rules())
