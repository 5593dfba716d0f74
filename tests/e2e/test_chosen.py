"""A test that is renamed must not drop out of .ci/run unnoticed."""

import sys

from tests.e2e.harness.chosen import FOLDER, chosen_lines, names
from tests.e2e.harness.shell import REPOSITORY, run


def collected(*options):
    listing = run(sys.executable, "-m", "pytest", FOLDER, "--collect-only", "--quiet", *options, cwd=REPOSITORY).stdout
    return [line for line in listing.splitlines() if line.startswith(FOLDER)]


def test_every_line_names_a_test_that_is_then_chosen():
    chosen = collected("-m", "chosen")

    assert [line for line in chosen_lines() if not any(names(line, test) for test in chosen)] == []
    assert [test for test in chosen if not any(names(line, test) for line in chosen_lines())] == []


def test_a_line_does_not_name_a_test_whose_name_only_begins_with_it():
    assert names("test_a.py::test_b", f"{FOLDER}/test_a.py::test_b[one case]")
    assert not names("test_a.py::test_b", f"{FOLDER}/test_a.py::test_b_and_more")
