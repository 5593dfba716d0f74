"""Checks are only parsed here. Nothing connects to any of these addresses."""

import pytest

from podpatch.patch.document import digest
from podpatch.patch.health import NODE_IP, parse_check
from tests.patch.samples import patched, patches, refusal


@pytest.mark.parametrize(
    ("url", "address"),
    [
        ("http://$(NODE_IP):30080/healthz?verbose", ("http", NODE_IP, 30080, "/healthz?verbose")),
        ("https://LocalHost", ("https", "localhost", 443, "/")),
        ("tcp://10.96.0.10:53", ("tcp", "10.96.0.10", 53, "")),
        ("tcp://240.0.0.10:53/", ("tcp", "240.0.0.10", 53, "")),  # GKE allows class E for Services
        ("http://[fd00::a]/", ("http", "fd00::a", 80, "/")),
    ],
)
def test_a_check_is_split_into_its_parts(url, address):
    assert parse_check(url) == address
    assert patched(f"health:\n  checks:\n  - {url}").health.checks == (url,)


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("http://kube-dns.kube-system:53", "never looks up a name"),
        ("http://2130706433/", "not an IP address"),
        ("http://010.0.0.1/", "not an IP address"),
        ("http://[fd00::1%eth0]/", "not an IP address"),
        ("tcp://10.96.0.10", "needs a port"),
        ("tcp://10.96.0.10:53/healthz", "takes no path"),
        ("tcp://10.96.0.10:0", "out of range"),
        ("tcp://10.96.0.10:65536", "out of range"),
        ("udp://10.96.0.10:53", "not a plain http, https or tcp URL"),
        ("10.96.0.10:53", "not a plain http, https or tcp URL"),
        ("http://fd00::a/", "tcp://[fd00::a]:53"),
        ("tcp://224.0.0.1:80", "multicast"),
        ("tcp://[ff02::1]:80", "multicast"),
        ("http://169.254.169.254/", "metadata server"),
        ("http://[::ffff:169.254.169.254]/", "metadata server"),
        ("http://[fd00:ec2::254]/", "metadata server"),
        ("http://[fe80::1]/", "link-local"),
        ("http://$(POD_IP):80/", "Only $(NODE_IP)"),
        ("http://127.0.0.1/$(NODE_IP)", "only as the host"),
        ("http://admin:hunter2@127.0.0.1/", "user name or password"),
    ],
)
def test_a_check_that_can_never_work_is_refused_at_its_line(url, message):
    in_list = refusal(f"health:\n  checks:\n  - tcp://127.0.0.1:1\n  - {url}")
    assert in_list.startswith("a.yaml:6: ")
    assert message in in_list
    assert "hunter2" not in in_list
    assert message in refusal(f"health:\n  url: {url}")


def test_only_url_may_still_be_a_link_local_address():
    assert patched("health: {url: 'http://169.254.20.10:8080/health'}").health.url
    assert "link-local" in refusal("health: {checks: ['http://169.254.20.10:8080/health']}")


def test_checks_and_urls_of_all_patches_add_up():
    health = patched(
        "health: {url: 'http://127.0.0.1:1', checks: ['tcp://127.0.0.1:3', 'tcp://127.0.0.1:4']}",
        "health: {url: 'http://127.0.0.1:2', checks: 'tcp://127.0.0.1:3'}",
    ).health
    assert health.url == "http://127.0.0.1:2"
    assert health.checks == ("http://127.0.0.1:1", "tcp://127.0.0.1:3", "tcp://127.0.0.1:4")


def test_an_overridden_url_is_replaced():
    health = patched("health: {url: 'http://127.0.0.1:2'}", "overrides: a\nhealth: {url: 'http://127.0.0.1:1'}").health
    assert (health.url, health.checks) == ("http://127.0.0.1:1", ())


def test_failure_threshold():
    assert patched("").health.failure_threshold == 3
    assert patched("health: {failureThreshold: 1}", "health: {failureThreshold: 2}").health.failure_threshold == 2
    for text in ("0", "-1", "1.5", "three", "101"):
        assert "from 1 to 100" in refusal(f"health: {{failureThreshold: {text}}}")


def test_checks_are_part_of_the_digest_and_old_digests_hold():
    bodies = ("", "health: {checks: ['tcp://127.0.0.1:1']}", "health: {failureThreshold: 5}")
    assert len({digest(patches(body)) for body in bodies}) == 3
    old = "flags: {v: 4}\nhealth: {url: 'http://127.0.0.1:1/', timeout: 1m, soak: 1s, canarySoak: 2s}"
    assert digest(patches(old)) == "f9e15704818e"


def test_the_skips_of_all_patches_apply():
    health = patched("health: {skip: [nodeports, preflight]}", "overrides: a\nhealth: {skip: healthz}").health
    assert health.skip == {"nodeports", "preflight", "healthz"}


def test_a_skip_is_part_of_the_digest_but_its_order_is_not():
    none, empty, one, other = (
        digest(patches(f"flags: {{v: 3}}\nhealth: {{{it}}}"))
        for it in ("", "skip: []", "skip: [healthz, hostname]", "skip: [hostname, healthz, hostname]")
    )
    assert none == empty != one == other


@pytest.mark.parametrize(
    ("text", "message"),
    [("[nodePort]", "Did you mean 'nodeports'?"), ("true", "as in [nodeports, clusterips,"), ("{a: b}", "a list")],
)
def test_an_unknown_skip_is_refused(text, message):
    assert message in str(refusal(f"health:\n  skip: {text}"))
