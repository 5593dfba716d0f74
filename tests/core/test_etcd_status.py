"""tests/e2e/oracles/test_etcd_status.py holds these pages against a real etcd's."""

import random

import pytest

from podpatch.core.pod.control_plane import etcd_metrics_of
from podpatch.core.pod.etcd_heartbeats import SECONDS_PER_PEER
from podpatch.core.pod.etcd_status import LASTING_SECONDS, REMOVED_SECONDS, read_etcd_status
from tests.patch.samples import control_plane
from tests.runtime.control_plane_world import etcd_metrics


@pytest.mark.parametrize(
    ("page", "problem", "members"),
    [
        (etcd_metrics({"b": 1, "c": 1}, {"b": 2, "c": 2}), "", 3),
        (etcd_metrics({}, {}), "", 1),
        (etcd_metrics({"b": 1, "c": 0}, {"b": 2, "c": 2}), "etcd member c is down, or was removed", 3),
        (etcd_metrics({"b": 1}, {"b": 2, "c": 2}), "etcd member c is down, or was removed", 3),
        (etcd_metrics({"b": 1}, {}), "has not probed all of its peers yet", 0),
        (etcd_metrics({}, {}, leader=0), "has no leader", 0),
        ("<html>", "serves no metrics", 0),
    ],
)
def test_one_page_of_metrics(page, problem, members):
    status = read_etcd_status(page, 0, None)
    assert problem in status.problem
    assert (bool(status.problem), status.members, status.lasting) == (bool(problem), members, False)


@pytest.mark.parametrize(("probes", "problem"), [(4, "etcd member c is down"), (2, "")])
def test_a_disconnected_peer_is_a_member_for_as_long_as_etcd_probes_it(probes, problem):
    status = read_etcd_status(etcd_metrics({"b": 1, "c": 0}, {"b": 2, "c": 2}), 0, None)
    status = read_etcd_status(etcd_metrics({"b": 1, "c": 0}, {"b": 4, "c": probes}), REMOVED_SECONDS, status)
    assert (status.problem, status.lasting) == (problem, bool(problem))


def heartbeats(now, phases, hangs_at):
    """A follower's page. Its first peer leads, and its last one hangs. Each stream has its own phase."""

    def beats(phase, until):
        return 60 * int((until + phase) / (5 / 3))

    peers = [f"b{number}" for number in range(len(phases))]
    heard = sum(beats(it, now) for it, _ in phases[:-1]) + beats(phases[-1][0], min(now, hangs_at))
    lines = [
        f'etcd_network_peer_received_bytes_total{{From="{it}"}} {size:e}'
        for it, size in (("0", heard), ("b0", now * 490))
    ]
    for peer, (_, phase) in zip(peers, phases, strict=True):
        size = beats(phase, now) + (now * 490 if peer == "b0" else 0)
        lines.append(f'etcd_network_peer_sent_bytes_total{{To="{peer}"}} {size:e}')
    return etcd_metrics(dict.fromkeys(peers, 1), dict.fromkeys(peers, 2)) + "\n".join(lines)


@pytest.mark.parametrize("peers", [2, 4, 6])
@pytest.mark.parametrize("every", [0.9, 1.3, 10])
def test_a_peer_that_hangs_is_missed_among_the_heartbeats_and_no_other_is(peers, every):
    rng, span = random.Random(peers), peers * SECONDS_PER_PEER + every
    for _ in range(10):
        phases, status = [(rng.uniform(0, 2), rng.uniform(0, 2)) for _ in range(peers)], None
        for now in (100 + step * every for step in range(int(200 / every))):
            was_missed = now > 200 and status.problem
            status = read_etcd_status(heartbeats(now, phases, hangs_at=200), now, status)
            if now < 100 + peers * SECONDS_PER_PEER:
                assert "listening" in status.problem
            elif 100 + span <= now <= 200:
                assert status.problem == ""
            elif was_missed or now >= 200 + span:
                assert f"b{peers - 1} is down: its heartbeats have stopped" in status.problem
        assert status.lasting


def test_any_problem_lasts_in_the_end_so_that_a_command_does_not_wait_for_ever():
    status = read_etcd_status("", 100, None)
    assert read_etcd_status(etcd_metrics({"b": 1}, {}), 100 + LASTING_SECONDS, status).lasting


@pytest.mark.parametrize(
    ("flags", "address"),
    [
        (["--listen-metrics-urls=https://10.0.0.1:1,http://[::1]:2381"], ("::1", 2381)),
        (["--listen-metrics-urls", "http://$(POD_IP):2381"], ("", 2381)),
        (["--listen-client-urls=http://127.0.0.1:4002"], ("127.0.0.1", 4002)),
        (["--listen-client-urls=https://127.0.0.1:2379", "--listen-metrics-urls=http://[:x"], None),
    ],
)
def test_where_the_metrics_are(flags, address):
    target = etcd_metrics_of(control_plane("etcd", *flags))
    assert (target and (target.host, target.port)) == address
