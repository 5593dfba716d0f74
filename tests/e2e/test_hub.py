"""`podpatch hub` on a real cluster, through the real pods/proxy."""

import json
import re

from tests.e2e.harness.shell import PODPATCH, REPOSITORY, eventually
from tests.e2e.harness.workloads import web_pod
from tests.hub.browser import ENTER, chromium
from tests.hub.serving import ask

# busybox's httpd runs what is in cgi-bin, and sends a folder's name on to the same with a slash.
SITE = r"""
mkdir -p /tmp/cgi-bin /tmp/docs; cd /tmp; echo '<a href="/cgi-bin/who">who</a>' > docs/index.html
printf '#!/bin/sh\necho Content-Type: text/plain; echo; echo %s "$REQUEST_URI"' "$NODE $HOSTNAME" > cgi-bin/who
chmod +x cgi-bin/who; exec httpd -f -p 8080
"""


def start_hub(cluster, name, *options):
    hub = cluster.control.start(
        name, PODPATCH, "hub", "--listen=127.0.0.1:0", f"--kubeconfig={cluster.kubeconfig}", *options
    )
    return hub, eventually(lambda: hub.check() and re.search(r"http://\S+", hub.output()), "the hub")[0]


def linked(page):
    return re.findall(r'<li><a href="[^"]+">([^<]+)', page)


def test_the_hub_reaches_the_named_node_for_podpatch_and_for_another_daemonset(cluster, tools, tmp_path):
    nodes = [node.name for node in cluster.add_nodes(2)]
    template = web_pod(cluster, nodeSelector={"web": "yes"})
    template["spec"]["containers"][0] |= {"command": ["sh", "-c", SITE], "ports": [{"containerPort": 8080}]}
    spec = {"selector": {"matchLabels": {"app": "web"}}, "template": {it: template[it] for it in ("metadata", "spec")}}
    cluster.request("POST", "/apis/apps/v1/namespaces/default/daemonsets", {"metadata": {"name": "web"}, "spec": spec})
    cluster.kubectl("label", "node", nodes[0], "web=yes")
    cluster.install([])
    in_cluster = (REPOSITORY / "examples/deploy/hub.yaml").read_text()
    cluster.apply(in_cluster.replace("registry.invalid/podpatch:0.1.0", cluster.images.agent))
    (web_hub, web), (agents_hub, agents) = (
        start_hub(cluster, "web", "--daemonset=default/web"),
        start_hub(cluster, "hub"),
    )
    try:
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
        eventually(lambda: "<b>2</b> unpatched" in ask(agents).text, "the fleet's page")
    finally:
        assert (web_hub.stop(), agents_hub.stop()) == (0, 0)

    # The same from inside the cluster, with the example's rights, under the service proxy's prefix.
    proxy = cluster.control.start(
        "proxy", tools.path("kubectl"), "proxy", "--port=0", f"--kubeconfig={cluster.kubeconfig}"
    )
    try:
        address = eventually(lambda: re.search(r"127\.0\.0\.1:\d+", proxy.output()), "kubectl proxy")[0]
        prefix = "/api/v1/namespaces/podpatch/services/podpatch-hub:80/proxy/"
        eventually(lambda: linked(ask(f"http://{address}", prefix).text) == nodes, "the hub's pod")
        with chromium(tools, tmp_path) as browser:
            browser.open(f"http://{address}{prefix}")
            browser.press("/node-2" + ENTER + ENTER)
            browser.wait_for(".banner h2", "node-2")
            browser.click(".links a[href$=status]")
            browser.wait_for("body", '"node-2"')
            assert browser.evaluate("location.pathname") == f"{prefix}node-2/status"
    finally:
        proxy.stop()
