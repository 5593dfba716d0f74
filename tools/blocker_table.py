"""Writes the table of the restart gate's rules into the manual: python -m tools.blocker_table"""

import re
from pathlib import Path

from podpatch.core.pod.gate import CHANGE, IN_PLACE, REPAIR, REVERT, ROLLBACK, RULES

PAGE = Path(__file__).parents[1] / "docs/contributing.md"
COLUMNS = {CHANGE: "change", IN_PLACE: "in place", REVERT: "revert", REPAIR: "repair", ROLLBACK: "rollback"}


def table() -> str:
    lines = ["| blocker | holds back | why |", "|---|---|---|"]
    for rule in RULES:
        kinds = ", ".join(name for kind, name in COLUMNS.items() if kind in rule.applies_to)
        lines.append(f"| `{rule.name}` | {kinds} | {(rule.check.__doc__ or '').splitlines()[0]} |")
    return "\n".join(lines)


def page() -> str:
    before, _, after = re.split(r"(?s)(?<=<!-- blockers -->)(.*)(?=<!-- /blockers -->)", PAGE.read_text())
    return f"{before}\n\n{table()}\n\n{after}"


if __name__ == "__main__":
    PAGE.write_text(page())
