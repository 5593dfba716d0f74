"""`podpatch hub` on a real cluster, through the real pods/proxy."""

import json
import re
from contextlib import contextmanager

from tests.e2e.harness.agent import CRASH_WORDS, crashing, sync_every
from tests.e2e.harness.shell import PODPATCH, REPOSITORY, eventually
from tests.e2e.harness.workloads import web_pod
from tests.hub.browser import ENTER, chromium
from tests.hub.serving import ask

SERVICE_PROXY = "/api/v1/namespaces/podpatch/services/podpatch-hub:80/proxy/"
# busybox's httpd runs what is in cgi-bin, and sends a folder's name on to the same with a slash.
SITE = r"""
mkdir -p /tmp/cgi-bin /tmp/docs; cd /tmp; echo '<a href="/cgi-bin/who">who</a>' > docs/index.html
printf '#!/bin/sh\necho Content-Type: text/plain; echo; echo %s "$REQUEST_URI"' "$NODE $HOSTNAME" > cgi-bin/who
chmod +x cgi-bin/who; exec httpd -f -p 8080
"""


@contextmanager
def running_hub(cluster, name, *options):
    hub = cluster.control.start(
        name, PODPATCH, "hub", "--listen=127.0.0.1:0", f"--kubeconfig={cluster.kubeconfig}", *options
    )
    try:
        yield eventually(lambda: hub.check() and re.search(r"http://\S+", hub.output()), "the hub")[0]
    finally:
        assert hub.stop() == 0


@contextmanager
def in_cluster_hub(cluster, tools):
    """The example's Deployment, with the example's rights, under the service proxy's prefix."""
    proxy = cluster.control.start(
        "proxy", tools.path("kubectl"), "proxy", "--port=0", f"--kubeconfig={cluster.kubeconfig}"
    )
    try:
        address = eventually(lambda: re.search(r"127\.0\.0\.1:\d+", proxy.output()), "kubectl proxy")[0]
        eventually(lambda: linked(ask(f"http://{address}", SERVICE_PROXY).text), "the hub's pod")
        yield f"http://{address}{SERVICE_PROXY}"
    finally:
        proxy.stop()


def linked(page):
    return re.findall(r'<li><a href="[^"]+">([^<]+)', page)


def test_the_hub_reaches_pods_and_shows_a_crash_and_an_outage(cluster, tools, tmp_path):
    """One scenario, because booting and patching the nodes takes most of its time."""
    nodes = [node.name for node in cluster.add_nodes(2)]
    template = web_pod(cluster, nodeSelector={"web": "yes"})
    template["spec"]["containers"][0] |= {"command": ["sh", "-c", SITE], "ports": [{"containerPort": 8080}]}
    spec = {"selector": {"matchLabels": {"app": "web"}}, "template": {it: template[it] for it in ("metadata", "spec")}}
    cluster.request("POST", "/apis/apps/v1/namespaces/default/daemonsets", {"metadata": {"name": "web"}, "spec": spec})
    cluster.kubectl("label", "node", nodes[0], "web=yes")
    cluster.install(sync_every("2s", name="good"))
    in_cluster = (REPOSITORY / "examples/deploy/hub.yaml").read_text()
    cluster.apply(in_cluster.replace("registry.invalid/podpatch:0.3.0", cluster.images.agent))
    with running_hub(cluster, "hub") as hub:
        with running_hub(cluster, "web", "--daemonset=default/web") as web:
            check_that_requests_reach_the_named_node(cluster, nodes, web, hub)
        with chromium(tools, tmp_path) as browser:
            canary = check_that_an_open_page_shows_a_crash(cluster, browser, hub)
            with in_cluster_hub(cluster, tools) as url:
                check_the_hub_inside_the_cluster(cluster, browser, url, canary)
            check_the_node_page_without_an_agent_or_an_api_server(cluster, browser, hub, canary)


def check_that_requests_reach_the_named_node(cluster, nodes, web, agents):
    eventually(lambda: ask(web, f"/{nodes[0]}/docs/").status == 200, "the first web pod")
    assert linked(ask(web).text) == nodes[:1]
    assert ask(web, f"/{nodes[1]}/")[::2] == (
        404,
        f"No node 'node-2' has a pod of default/web. These do:\n{nodes[0]}\n",
    )
    assert 'href="../../node-1/cgi-bin/who"' in ask(web, "/node-1/docs/").text
    assert ask(web, "/node-1/docs").headers["Location"] == "../node-1/docs/"
    assert ask(web, "/node-1/docs/", "HEAD")[::2] == (200, "")

    # A pod comes, and another is replaced.
    first_pod = ask(web, "/node-1/cgi-bin/who").text.split()[1]
    cluster.kubectl("label", "node", nodes[1], "web=yes")
    cluster.request("DELETE", f"/api/v1/namespaces/default/pods/{first_pod}")
    eventually(lambda: all(ask(web, f"/{it}/docs/").status == 200 for it in nodes), "both web pods")
    cluster.rollout()
    for node in nodes * 10:
        answered, pod, target = ask(web, f"/{node}/cgi-bin/who/a%20b?x=1%262&x=/").text.split(maxsplit=2)
        assert (answered, target) == (node, "/cgi-bin/who/a b?x=1%262&x=/\n")  # httpd decodes the path
        assert pod != first_pod
        assert json.loads(ask(agents, f"/{node}/status").text)["node"] == node


def check_that_an_open_page_shows_a_crash(cluster, browser, hub):
    browser.open(hub)
    browser.wait_for(".banner.good", "2 nodes")
    assert browser.visible(".group .chip") == ["good"]  # one group, although each node has a revision of its own
    cluster.install([sync_every("2s", name="good"), crashing(name="wrong-path")])
    browser.wait_for(".totals", "1 rolled-back")
    (canary,) = (it["name"] for it in status(cluster)["nodes"] if it["state"] == "rolled-back")
    browser.wait_for(
        ".banner.bad h2", f'patch "wrong-path" crashed kube-proxy on {canary}, which rolled back and is healthy'
    )
    assert browser.text(".banner h2").startswith("Rollout halted")
    browser.wait_for(".banner samp", CRASH_WORDS)
    assert any("podpatch retry" in command for command in browser.visible(".banner kbd"))
    return canary


def check_the_hub_inside_the_cluster(cluster, browser, url, canary):
    browser.open(url)
    assert ("1 rolled-back" in browser.text(".totals"), "/no/such" in browser.text("body")) == (True, False)
    browser.press(f"/{canary}{ENTER}{ENTER}")
    browser.wait_for(".banner h2", f"{canary}: rolled-back")
    assert "/no/such" not in browser.text("body")
    browser.click(".links a[href$=metrics]")
    browser.wait_for("body", "podpatch_")
    assert browser.evaluate("location.pathname") == f"{SERVICE_PROXY}{canary}/metrics"

    browser.open(url)
    cluster.kubectl("delete", "clusterrolebinding", "podpatch-hub")
    browser.wait_for(".banner", 'cannot list resource "nodes"')
    assert (len(browser.visible(".group li")), browser.visible(".good")) == (2, [])


def check_the_node_page_without_an_agent_or_an_api_server(cluster, browser, hub, node):
    browser.resize(375, 700)
    browser.open(f"{hub}?node={node}")
    nowhere = {"spec": {"template": {"spec": {"nodeSelector": {"no": "node"}}}}}
    cluster.kubectl("--namespace=podpatch", "patch", "daemonset/podpatch", "--patch", json.dumps(nowhere))
    browser.wait_for(".links", "no agent is running")
    assert browser.text(".banner h2") == f"Node {node}: unknown"

    with cluster.api_server_hung():
        eventually(lambda: browser.skip(6) or "the refresh hangs" in browser.text("#warning"), "the warning")
    eventually(lambda: not browser.visible("#warning"), "a refresh")
    cluster.stop_api_server()
    try:
        browser.skip(30)
        browser.wait_for("#warning", "Out of date: can't reach the API server")
    finally:
        cluster.start_api_server()
    eventually(lambda: not browser.visible("#warning"), "a refresh")


def status(cluster):
    return json.loads(cluster.podpatch("status", "-o", "json", check=False).stdout)
