import http.client
import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from podpatch.cluster.transport.api import DAEMONSET, NODES, PODS
from podpatch.core.report import State
from podpatch.hub import server
from podpatch.hub.pods import ProxyTarget
from tests.cluster.fake_api import DROP, Answer, failure
from tests.cluster.fake_fleet import FakeFleet, report_of
from tests.hub.serving import add_pod, ask, serving

WEB = ProxyTarget("shop", "web")
WEB_PATH = "/apis/apps/v1/namespaces/shop/daemonsets/web"


@pytest.fixture
def fake(tmp_path, monkeypatch):
    monkeypatch.setattr(server, "OVERVIEW_SECONDS", 0)
    with FakeFleet(tmp_path) as fake:
        fake.config = fake.kubeconfig(tmp_path, {"token": fake.token})
        fake.put(WEB_PATH, {"spec": {"selector": {"matchLabels": {"app.kubernetes.io/name": "web"}}}})
        fake.hooks.append(lambda it: Answer(200, it.path.encode()) if "/proxy/" in it.path else None)
        yield fake


@pytest.fixture
def web(fake):
    add_pod(fake, WEB, "a")
    with serving(fake.config, WEB) as hub:
        yield hub.url


def pod_answers(fake, answer):
    fake.hooks.insert(0, lambda request: answer if "/proxy/" in request.path else None)


def links(page):
    return re.findall(r'<li><a href="([^"]+)"', page)


def test_a_request_reaches_the_nodes_pod_with_its_query_and_none_of_the_clients_credentials(fake, web):
    reply = ask(
        web, "/a/x%20y/?q=1%262", Accept="text/plain", Cookie="c", Authorization="mine", Impersonate_User="root"
    )
    sent = fake.requests[-1]
    assert (reply.status, reply.text) == (200, "/api/v1/namespaces/shop/pods/pod-a:8080/proxy/x y/")
    assert (sent.query, sent.headers["Accept"]) == ({"q": "1&2"}, "text/plain")
    assert [sent.headers[it] for it in ("Authorization", "Cookie", "Impersonate-User")] == ["Bearer secret", None, None]


def test_it_follows_pods_and_prefers_the_one_that_serves(fake, web):
    add_pod(fake, WEB, "a", "a-starting", ready=False)
    add_pod(fake, WEB, "a", "z-stranger", ownerReferences=[{"kind": "DaemonSet", "name": "other"}])
    assert "/pod-a:" in ask(web, "/a/").text
    fake.merge("/api/v1/namespaces/shop/pods/pod-a", {"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}})
    assert "/a-starting:" in ask(web, "/a/").text


def test_an_unknown_node_is_a_404_that_lists_the_known_ones(fake, web):
    add_pod(fake, WEB, "b", ready=False)
    assert ask(web, "/c/x")[::2] == (404, "No node 'c' has a pod of shop/web. These do:\na\nb\n")
    reply = ask(web, "/<i>,spec.nodeName=a/x/y", Accept="text/html")
    assert (reply.status, links(reply.text), "<i>" in reply.text) == (404, ["../../b/", "../../a/"], False)


def test_a_node_without_a_slash_is_sent_to_its_folder(web):
    reply = ask(web, "/a?x=1")
    assert (reply.status, reply.headers["Location"]) == (302, "./a/?x=1")


def test_what_the_hub_refuses_never_reaches_the_cluster(fake, web):
    assert ask(web, "/a/../../secrets").status == 400
    assert ask(web, "/a/", Host="rebound.example").status == 403
    for method in ("POST", "PUT", "DELETE", "OPTIONS", "CONNECT"):
        reply = ask(web, "/a/", method)
        assert (reply.status, reply.headers["Allow"]) == (405, "GET, HEAD")
    assert fake.requests == []


def test_a_pods_page_is_sandboxed_and_sets_nothing_on_the_hub(fake, web):
    proxy = "/api/v1/namespaces/shop/pods/pod-a:8080/proxy"
    headers = {"Content-Type": "text/html", "Location": f"{proxy}/in", "Set-Cookie": "a=b"}
    headers |= {"Content-Security-Policy": "script-src *", "Access-Control-Allow-Origin": "*"}
    pod_answers(fake, Answer(303, f'<a href="{proxy}/in">'.encode(), tuple(headers.items())))
    reply = ask(web, "/a/")
    assert (reply.status, reply.headers["Location"], reply.text) == (303, "../a/in", '<a href="../a/in">')
    assert reply.headers.get_all("Content-Security-Policy") == [server.SANDBOX]
    assert reply.headers["Set-Cookie"] is reply.headers["Access-Control-Allow-Origin"] is None


def test_head_gets_no_body(web):
    with socket.create_connection(("127.0.0.1", int(web.strip("/").rpartition(":")[2]))) as client:
        client.sendall(b"HEAD / HTTP/1.1\r\nHost: localhost\r\n\r\n")
        answer = client.makefile("rb").read()
    assert (answer[:12], answer.partition(b"\r\n\r\n")[2]) == (b"HTTP/1.1 200", b"")


def test_an_answer_that_breaks_off_does_not_pass_for_whole(fake, web):
    pod_answers(fake, Answer(200, b"5\r\nhalf!\r\n", (("Transfer-Encoding", "chunked"), ("Connection", "close"))))
    with pytest.raises(http.client.IncompleteRead):
        ask(web, "/a/")


@pytest.mark.parametrize(
    ("answer", "status", "words"), [(DROP, 502, "can't reach"), (failure(403, "no"), 403, "allowed")]
)
def test_a_fault_of_the_cluster_is_a_sentence_and_passes(fake, web, answer, status, words):
    fake.hooks.insert(0, lambda request: answer)
    assert {(reply.status, words in reply.text) for reply in (ask(web), ask(web, "/a/"))} == {(status, True)}
    del fake.hooks[0]
    assert links(ask(web).text) == ["./a/"]


def test_requests_that_wait_for_a_hung_read_share_its_failure(fake, monkeypatch):
    arrived = threading.Semaphore(0)

    class CountingLock:
        lock = threading.Lock()

        def __enter__(self):
            arrived.release()
            self.lock.acquire()

        def __exit__(self, *exception):
            self.lock.release()

    fake.hooks.insert(0, lambda request: all(arrived.acquire(timeout=30) for _ in range(5)) and failure(500, "late"))
    with serving(fake.config, WEB) as hub, ThreadPoolExecutor(5) as pool:
        monkeypatch.setattr(hub, "_reading", CountingLock())
        assert [reply.status for reply in pool.map(ask, [hub.url] * 5)] == [502] * 5
    assert len(fake.requests) == 1


def test_another_daemonsets_nodes_are_in_natural_order_and_those_without_its_pod_are_counted(fake, web):
    for name in ("n-10", "n-2"):
        add_pod(fake, WEB, name)
    fake.node("n-3")
    page = ask(web).text
    assert (links(page), "<b>1</b> no pod" in page) == (["./a/", "./n-2/", "./n-10/"], True)
    fake.hooks.append(lambda request: failure(403) if request.path == NODES else None)
    assert links(ask(web, "/?node=a").text) == links(page)


def test_a_port_is_found_by_its_name(fake):
    add_pod(fake, WEB, "a", ports=[{"containerPort": 1, "name": "http"}, {"containerPort": 2, "name": "metrics"}])
    with serving(fake.config, WEB._replace(port="metrics")) as hub:
        assert "/pod-a:2/" in ask(hub.url, "/a/").text
        hub.target = WEB
        assert "Choose one with --port: http (1), metrics (2)." in ask(hub.url, "/a/").text


def test_the_fleet_has_failures_first_and_links_each_node(fake):
    fake.node("a-fine")
    fake.node("b-broken", report_of(State.ROLLED_BACK, reason="<img src=x> crashed", log_tail="LAST"))
    fake.node("c-bare", agent=None)
    fake.node("d-windows", None, agent=None, labels={"kubernetes.io/os": "windows"})
    with serving(fake.config, ProxyTarget()) as hub:
        page = ask(hub.url).text
        hub.loopback = False
        for_everyone = ask(hub.url).text
    assert re.findall('<h2 class="state">(.*?)</h2>', page) == ["rolled-back", "unknown", "patched", "excluded"]
    assert (
        links(page) == links(for_everyone) == [f"./?node={it}" for it in ("b-broken", "c-bare", "a-fine", "d-windows")]
    )
    assert "&lt;img src=x&gt; crashed" in page
    assert ("LAST" in page, "LAST" in for_everyone) == (True, False)
    assert "crashed" not in for_everyone


def test_without_rights_on_nodes_the_agents_are_still_listed(fake):
    add_pod(fake, ProxyTarget(), "a")
    fake.hooks.append(lambda request: failure(403, "nodes is forbidden") if request.path == NODES else None)
    with serving(fake.config, ProxyTarget()) as hub:
        page = ask(hub.url).text
    assert (links(page), "nodes is forbidden" in page) == (["./?node=a"], True)


def test_an_agent_is_reached_at_the_port_of_its_probes(fake):
    path = add_pod(fake, ProxyTarget(), "a")
    fake.merge(path, {"spec": {"containers": fake.objects[DAEMONSET]["spec"]["template"]["spec"]["containers"]}})
    with serving(fake.config, ProxyTarget()) as hub:
        assert ask(hub.url, "/a/status").text == f"{PODS}/pod-a:19249/proxy/status"


def test_the_command_says_why_it_cannot_serve(fake):
    def refusal(*words):
        result = fake.podpatch("hub", *words)
        assert result.exit_code == 2
        return result.stderr

    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Choose another with --listen" in refusal(f"--listen=127.0.0.1:{taken.getsockname()[1]}")
    assert "has no DaemonSet shop/none" in refusal("--daemonset=shop/none")
    assert "declare no port. Give its number" in refusal("--daemonset=shop/web")
    assert "is not NAMESPACE/NAME" in refusal("--daemonset=../web")
    assert "is not a port's" in refusal("--port=70000")
    fake.remove(DAEMONSET)
    assert "not installed" in refusal()
