"""Reads chosen.txt, the list of the end-to-end tests that .ci/run takes."""

from tests.e2e.harness.shell import REPOSITORY

FOLDER = "tests/e2e"


def chosen_lines():
    lines = map(str.strip, (REPOSITORY / FOLDER / "chosen.txt").read_text().splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def names(line, test_id):
    """Whether the line is that test, or the folder, the file or the function that it is in."""
    whole = f"{FOLDER}/{line}"
    return test_id == whole or test_id.startswith((f"{whole}/", f"{whole}::", f"{whole}["))
