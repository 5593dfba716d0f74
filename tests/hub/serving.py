"""A hub in a thread, and a client that sends exactly what it is given."""

import http.client
import threading
from contextlib import closing, contextmanager
from typing import NamedTuple
from urllib.parse import urlsplit

from podpatch.cluster.transport.api import connect
from podpatch.core.fleet.suggestions import Suggestions
from podpatch.hub.server import Hub


class Reply(NamedTuple):
    status: int
    headers: object
    text: str


def ask(url, target="/", method="GET", **headers):
    with closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)) as connection:
        connection.request(method, target, headers={name.replace("_", "-"): it for name, it in headers.items()})
        response = connection.getresponse()
        return Reply(response.status, response.headers, response.read().decode())


@contextmanager
def serving(kubeconfig, target, suggest=None):
    with connect(kubeconfig) as api, Hub(("127.0.0.1", 0), api, target, suggest or Suggestions(kubeconfig)) as hub:
        threading.Thread(target=hub.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()


def add_pod(fake, target, node, name="", *, ready=True, ports=({"containerPort": 8080},), **metadata):
    owners = [{"kind": "DaemonSet", "name": target.name}]
    pod = {
        "metadata": {"labels": {"app.kubernetes.io/name": target.name}, "ownerReferences": owners, **metadata},
        "spec": {"nodeName": node, "containers": [{"ports": ports}]},
        "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": str(ready)}]},
    }
    path = f"/api/v1/namespaces/{target.namespace}/pods/{name or f'pod-{node}'}"
    fake.put(path, pod)
    return path
