import pytest

from podpatch.errors import Refusal
from podpatch.hub.addresses import Route, is_allowed_host, parse_route, rewrite_links


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("/", Route("", "", "")),
        ("/n?a=1", Route("n", "", "?a=1")),
        ("/n/a%2Fb/..c/.d?x=../..&x=%20+", Route("n", "/a%2Fb/..c/.d", "?x=../..&x=%20+")),
        ("/n/\xc3\xa9#a\\", Route("n", "/%C3%A9%23a%5C", "")),
    ],
)
def test_path_and_query_pass_as_they_were_sent(target, expected):
    assert parse_route(target) == expected


@pytest.mark.parametrize(
    "target",
    [
        "/n/..",
        "/../x",
        "/n/./a",
        "/n/%2e%2E/x",
        "/n/..%2fx",
        "/n/%252e%252e/x",
        "/n/a\\..\\b",
        "/n/..;/x",
        "http://a/n/",
        "*",
    ],
)
def test_no_path_leads_out_of_the_pod(target):
    with pytest.raises(Refusal):
        parse_route(target)


@pytest.mark.parametrize(
    ("host", "on_loopback", "beyond"),
    [
        *((host, True, True) for host in ("localhost:1", "LOCALHOST.", "127.0.0.1:80", "[::1]:80", "hub.example:443")),
        *((host, False, True) for host in ("10.0.0.1", "[fd00::1]:6443")),
        *(
            (host, False, False)
            for host in ("", "other.example", "127.0.0.1.example", "localhost@example", "a localhost")
        ),
    ],
)
def test_only_addresses_and_known_names_are_the_hubs(host, on_loopback, beyond):
    assert is_allowed_host(host, loopback=True, names={"hub.example"}) is on_loopback
    assert is_allowed_host(host, loopback=False, names={"hub.example"}) is beyond


def test_links_through_the_api_server_become_relative_ones_through_the_hub():
    page = b'<a href="/p/a:80/proxy/x"><img src="https://api:6443/p/a:80/proxy/"><a href="/p/b:80/proxy/">'
    expected = b'<a href="../../n/x"><img src="../../n/"><a href="/p/b:80/proxy/">'
    assert rewrite_links(page, "/p/a:80/proxy", Route("n", "/deep/page", "")) == expected
