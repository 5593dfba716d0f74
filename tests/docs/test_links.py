"""Every link to or in the manual leads to a file that exists, and to a heading in it."""

import re

import pytest
from ruamel.yaml import YAML

from tests.docs.manual import PAGES, ROOT, prose, read

YAML_READER = YAML(typ="safe")
SOURCES = ("agent", "benchmarks", "chart", "examples", "tools")
# Alert rules that users have installed link to these, so each must stay even if its alert goes.
RELEASED_ALERTS = """
    AgentDown AgentProblem CheckFailing Contested FrequentDrift LeftPaused NodeStuckUnderTaint NotPatched PodUnhealthy
    RollbackFailed RolloutBlocked RolloutHalted SkippedByVersion Stuck
"""


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(link, page=ROOT / "README.md"):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def links_in(page):
    return re.findall(r"\]\(([^)]+)\)", prose(page))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_of_a_page_lead_somewhere(page):
    assert [link for link in links_in(page) if not leads_somewhere(link, page)] == []


def test_the_readme_links_to_every_page():
    assert {ROOT / link for link in links_in("README.md")} >= set(PAGES[1:])


def test_the_pages_that_messages_comments_and_examples_name_exist():
    files = [path for folder in SOURCES for path in (ROOT / folder).rglob("*") if path.is_file()]
    files = [path for path in files if path.suffix != ".pyc"] + [ROOT / "daemonset.yaml", ROOT / "Makefile"]
    links = {link for path in files for link in re.findall(r"\bdocs/[\w-]+\.\w+(?:#[\w-]+)?", path.read_text())}
    assert links
    assert [link for link in links if not leads_somewhere(link)] == []


@pytest.mark.parametrize("rules", ["examples/deploy/alerts.yaml", "chart/files/alerts.yaml"])
def test_each_alert_links_to_its_own_section_under_the_charts_default_url(rules):
    default = YAML_READER.load(read("chart/values.yaml"))["alerts"]["runbookUrl"]
    (group,) = YAML_READER.load(read(rules))["groups"]
    for rule in group["rules"]:
        assert rule["annotations"]["runbook_url"] == f"{default}#{rule['alert'].lower()}"
        assert leads_somewhere(rule["annotations"]["runbook_url"])


def test_the_runbook_links_of_earlier_releases_still_work():
    assert {f"podpatch{name.lower()}" for name in RELEASED_ALERTS.split()} <= anchors("docs/runbook.md")
