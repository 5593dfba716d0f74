"""Parse and validate request paths and Host headers. The hub uses its user's credentials, so both are strict."""

import ipaddress
import re
from collections.abc import Collection
from typing import NamedTuple
from urllib.parse import parse_qs, quote, unquote

from podpatch.errors import Refusal

_SAFE_CHARACTERS = "%/:@!$&'()*+,;=?[]"
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([-_.a-z0-9]+?)\.?)(?::[0-9]*)?")


class Route(NamedTuple):
    node: str  # empty for the front page
    path: str  # within the pod, from its first slash; empty for /NODE alone
    query: str  # with its question mark

    @property
    def front_page_url(self) -> str:
        """Relative, like all links, so that the hub works under a path prefix such as the API server's proxy."""
        return "../" * self.path.count("/") or "./"

    @property
    def described_node(self) -> str:
        """NAME, for the node page at /?node=NAME."""
        return "" if self.node else parse_qs(self.query[1:]).get("node", [""])[0]


def parse_route(request_target: str) -> Route:
    """Split /NODE/PATH?QUERY. Nothing is decoded, and only bytes that are invalid in a URL are percent-encoded."""
    path, mark, query = quote(request_target, safe=_SAFE_CHARACTERS, encoding="latin-1").partition("?")
    if not path.startswith("/"):
        raise Refusal("the hub is not a forward proxy", "Ask for /NODE/PATH.")
    if _has_dot_segment(path):
        raise Refusal("a path with . or .. in it could lead out of the pod", "Ask for the plain path.")
    node, slash, rest = path[1:].partition("/")
    return Route(node, slash + rest, mark + query)


def _has_dot_segment(path: str) -> bool:
    # Each gateway before the API server may decode once more, and some take a backslash for a slash.
    for _ in range(8):
        if (decoded := unquote(path)) == path:
            return any(segment in (".", "..") for segment in re.split(r"[/\\;?#]", path))
        path = decoded
    return True


def is_allowed_host(header: str, *, loopback: bool, names: Collection[str]) -> bool:
    """Stop DNS rebinding: a site that points its name at this machine sends that name as Host, never an address."""
    match = _HOST.fullmatch(header.lower())
    if not match:
        return False
    host = match[1] or match[2]
    if host == "localhost" or host in names:
        return True
    try:
        return ipaddress.ip_address(host).is_loopback or not loopback
    except ValueError:
        return False


def rewrite_links(text: bytes, proxy_path: str, route: Route) -> bytes:
    """Point a pod's links and redirects at the hub. The API server has prefixed them with its own proxy path."""
    through_the_api = rb"(?:https?://[^/\s\"'<>]+)?%b/" % re.escape(proxy_path.encode())
    return re.sub(through_the_api, f"{route.front_page_url}{route.node}/".encode(), text)
