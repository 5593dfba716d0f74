"""Things that tests run in the cluster beside podpatch."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

from tests.e2e.harness.shell import eventually

LOOPBACK_CHECK = "http://127.0.0.1:8099/healthz"  # passes on a node that has a `web_server`


def web_pod(cluster, name="web", **spec):
    """A pod that answers with its node's name on port 8080."""
    container = {
        "name": "web",
        "image": cluster.images.busybox,
        "command": ["sh", "-c", "echo serving; cd /tmp; echo $NODE > index.html; exec httpd -f -p 8080"],
        "env": [{"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}],
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "default", "labels": {"app": name}},
        "spec": {"terminationGracePeriodSeconds": 0, "containers": [container], **spec},
    }


def web_service(cluster, on):
    """Starts `web_pod` on a node, behind a Service. Returns the Service's URL, which only a node can reach."""
    cluster.request("POST", "/api/v1/namespaces/default/pods", web_pod(cluster, nodeName=on.name))
    eventually(lambda: cluster.get("/api/v1/namespaces/default/pods/web:8080/proxy/"), "the web pod")
    spec = {"selector": {"app": "web"}, "ports": [{"port": 80, "targetPort": 8080}]}
    service = cluster.request(
        "POST", "/api/v1/namespaces/default/services", {"metadata": {"name": "web"}, "spec": spec}
    )
    return f"http://{service['spec']['clusterIP']}/"


@contextmanager
def web_server(node):
    """On the node's loopback. Yields the server, whose `status` it answers with."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response_only(server.status)
            self.end_headers()
            self.wfile.write("[+]ping ok\n[-]backend failed: \x1b[2J\u202e\n".encode())

    with node.network():
        server = HTTPServer(("127.0.0.1", 8099), Handler)
    server.status = 200
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with server:
        try:
            yield server
        finally:
            server.shutdown()
