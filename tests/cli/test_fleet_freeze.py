"""`freeze`, and `pause` and `resume` for several nodes, with who, when and why."""

import json
import re
from datetime import UTC, datetime, timedelta

import pytest

from podpatch.cluster.operator.switches import SELF_SUBJECT_REVIEWS
from podpatch.cluster.transport.api import LEASE, node_path
from podpatch.core.rollout.stops import Freeze, freeze_patch, read_stops
from podpatch.names import FREEZE_ANNOTATION
from tests.cluster.fake_api import failure
from tests.cluster.fake_fleet import fleet_fixture  # noqa: F401

WHEN = r"by alice at \d{4}-\d\d-\d\d \d\d:\d\d UTC"


@pytest.fixture(autouse=True)
def _pools(fleet):
    for name, pool in {"web-1": "web", "web-2": "web", "db-1": "db"}.items():
        fleet.node(name, labels={"pool": pool})


def frozen(fleet):
    return sorted(
        path.rpartition("/")[2]
        for path, obj in fleet.objects.items()
        if FREEZE_ANNOTATION in obj["metadata"].get("annotations", {})
    )


def test_a_freeze_of_all_nodes_shows_who_when_why_and_until_and_is_no_failure(fleet):
    assert fleet.podpatch("freeze", "--all", "--for", "12h", "--reason", "peak traffic").exit_code == 0
    result = fleet.podpatch("status")
    assert result.exit_code == 0
    headline, reason, command = result.stdout.splitlines()[:3]
    assert re.fullmatch(rf"Frozen: all nodes, {WHEN} until .* UTC \(12h left\)\.", headline)
    assert (reason, command) == ("    Reason: peak traffic", "    $ podpatch resume --all")
    freeze = json.loads(fleet.podpatch("status", "-o", "json").stdout)["freeze"]
    assert sorted(freeze) == ["at", "by", "reason", "until"]
    assert read_stops(fleet.annotations(LEASE)).at(datetime.now(UTC) + timedelta(hours=12)).freeze is None


def test_a_freeze_that_has_expired_is_not_shown(fleet):
    fleet.put(LEASE, {"metadata": {"annotations": freeze_patch(Freeze(until=datetime(2020, 1, 1, tzinfo=UTC)))}})
    assert "Frozen" not in fleet.podpatch("status").stdout


def test_a_selector_freezes_and_resumes_the_nodes_that_match(fleet):
    assert "To end it: podpatch resume -l 'pool in (web)'" in fleet.podpatch("freeze", "-l", "pool in (web)").stdout
    fleet.podpatch("freeze", "node/db-1")
    assert frozen(fleet) == ["db-1", "web-1", "web-2"]
    assert re.search(rf"(?m)^Frozen: web-1, web-2, {WHEN} until `resume`\.$", fleet.podpatch("status").stdout)
    fleet.podpatch("resume", "-l", "pool=web")
    assert frozen(fleet) == ["db-1"]
    assert re.search(rf"Last resumed: +{WHEN}", fleet.podpatch("describe", "web-1").stdout)


def test_resume_all_leaves_a_pools_freeze_and_resume_of_one_node_warns_of_the_clusters(fleet):
    fleet.podpatch("freeze", "--all")
    fleet.podpatch("freeze", "web-1", "web-2")
    assert "still frozen: all nodes" in fleet.podpatch("resume", "web-1").stderr
    fleet.podpatch("resume", "--all")
    assert frozen(fleet) == ["web-2"]


def test_a_pause_of_several_nodes_goes_on_past_a_failure_and_shows_its_reason(fleet):
    broken = ("PATCH", node_path("web-1"))
    fleet.hooks.append(lambda request: (request.method, request.path) == broken and failure(500, "webhook is down"))
    result = fleet.podpatch("pause", "web-1", "web-2", "--reason", "debugging")
    assert (result.exit_code, "Could not annotate web-1" in result.stderr) == (1, True)
    assert re.match(rf"Paused: web-2, {WHEN}\.\n    Reason: debugging\n", fleet.podpatch("status").stdout)


def test_a_pause_works_where_the_cluster_does_not_tell_the_users_name(fleet):
    fleet.hooks.insert(0, lambda request: request.path == SELF_SUBJECT_REVIEWS and failure(404))
    assert fleet.podpatch("pause", "--all").exit_code == 0
    assert read_stops(fleet.annotations(LEASE)).switch == "pause"
    assert fleet.podpatch("status").stdout.startswith("Paused: all nodes, at 2")


def test_the_end_of_a_pools_freeze_leaves_the_pause_of_one_of_its_nodes(fleet):
    fleet.podpatch("freeze", "-l", "pool=web")
    fleet.podpatch("pause", "web-1")
    assert "To end the pause: podpatch resume web-1" in fleet.podpatch("resume", "-l", "pool=web").stderr
    assert (frozen(fleet), read_stops(fleet.annotations(node_path("web-1"))).switch) == ([], "pause")


def test_a_second_freeze_may_lengthen_the_first_but_not_shorten_it(fleet):
    fleet.podpatch("freeze", "--all", "--for", "10h")
    assert "an earlier freeze lasts" in fleet.podpatch("freeze", "--all", "--for", "1h").stderr
    assert "(10h left)" in fleet.podpatch("status").stdout
    assert fleet.podpatch("freeze", "--all", "--for", "20h").stderr == ""
    assert "(20h left)" in fleet.podpatch("status").stdout


@pytest.mark.parametrize(
    "words",
    [
        ["freeze"],
        ["freeze", "web-1", "--all"],
        ["freeze", "web-1", "nowhere"],
        ["freeze", "-l", "pool=none"],
        ["pause", "--revert", "-l", ""],
        ["pause", "-l", "pool in web"],
        ["freeze", "--all", "--for", "0s"],
        ["freeze", "--all", "--for", "12"],
        ["freeze", "--all", "--for", "999999h"],
    ],
)
def test_bad_input_changes_nothing(fleet, words):
    assert (fleet.podpatch(*words).exit_code, fleet.writes()) == (2, [])
