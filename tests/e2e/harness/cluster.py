"""The cluster as a test sees it: an operator's tools pointed at it, and nodes that come and go."""

import copy
import json
import os
import re
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import count, cycle
from pathlib import Path
from tempfile import mkdtemp

from tests.e2e.harness import control_plane, machine
from tests.e2e.harness.agent import patch_options
from tests.e2e.harness.images import Images
from tests.e2e.harness.node import Node
from tests.e2e.harness.shell import PODPATCH, run
from tests.e2e.harness.tools import require_root


@contextmanager
def running_cluster(tools, *, with_images=True):
    """A control plane with no nodes. Whatever is slow or needs the machine's network is done before the lock."""
    require_root("to make namespaces")
    tools.install_all()
    images = Images(tools)
    if with_images:
        _ = images.store
    with machine.claimed(), ExitStack() as stack:
        control = control_plane.ControlPlane(tools)
        stack.callback(control.power_off)
        control.boot()
        cluster = Cluster(tools, images, control)
        stack.callback(cluster.power_off_nodes)
        yield cluster


class Cluster:
    server = control_plane.SERVER

    def __init__(self, tools, images, control):
        self.tools, self.images, self.control = tools, images, control
        self.kubeconfig = control.folder / "admin.kubeconfig"
        self.nodes = []
        self._numbers = count(1)
        # Not begun anew for each test: the API server keeps idle connections, which a later node there would reset.
        self._addresses = cycle(range(1, 254))
        self._home = Path(mkdtemp(dir=machine.STATE))

    @property
    def environment(self):
        """What a program needs besides `network()` to find this cluster, and no other."""
        path = os.pathsep.join([str(Path(sys.executable).parent), str(self.tools.bin), os.environ["PATH"]])
        caches = {name: str(self._home) for name in ("KUBECACHEDIR", "HELM_CACHE_HOME", "HELM_CONFIG_HOME")}
        return {"KUBECONFIG": str(self.kubeconfig), "PATH": path, "no_proxy": "*", "NO_PROXY": "*", **caches}

    def network(self):
        return self.control.network()

    # An operator's tools. Each returns what subprocess.run does, and fails on an exit code unless check=False.

    def run(self, *command, env=None, **options):
        __tracebackhide__ = True
        with self.network():
            return run(*command, env=os.environ | self.environment | (env or {}), **options)

    def kubectl(self, *arguments, **options):
        __tracebackhide__ = True
        return self.run(self.tools.path("kubectl"), *arguments, **options)

    def helm(self, *arguments, **options):
        __tracebackhide__ = True
        return self.run(self.tools.path("helm"), *arguments, **options)

    def podpatch(self, *arguments, **options):
        __tracebackhide__ = True
        return self.run(PODPATCH, *arguments, **options)

    def apply(self, *objects):
        """`kubectl apply` for YAML texts and dicts."""
        __tracebackhide__ = True
        documents = [it if isinstance(it, str) else json.dumps(it) for it in objects]
        return self.kubectl("apply", "--filename=-", input="\n".join(f"---\n{it}" for it in documents))

    def install(self, patches, *options, wait=False):
        """Applies, and returns, what `podpatch daemonset` prints for a patch's text, a Path, or a list of those."""
        __tracebackhide__ = True
        defaults = ["--image", self.images.agent, "--spread", "0s"]
        text = self.podpatch("daemonset", *patch_options(patches, self._home), *defaults, *options).stdout
        text = with_brisk_probes(text)
        self.apply(text)
        if wait:
            self.rollout()
        return text

    def rollout(self, seconds=120, **options):
        __tracebackhide__ = True
        command = ["--namespace=podpatch", "rollout", "status", "daemonset/podpatch", f"--timeout={seconds}s"]
        return self.kubectl(*command, timeout=seconds + 60, **options)

    # The API itself, which is far cheaper to poll than kubectl. An error is an OSError with a `status`.

    def get(self, path):
        return self.control.request("GET", path)

    def request(self, method, path, body=None, **options):
        return self.control.request(method, path, body, **options)

    def pods(self, namespace="podpatch", node=None):
        selector = f"?fieldSelector=spec.nodeName={node.name}" if node else ""
        return self.get(f"/api/v1/namespaces/{namespace}/pods{selector}")["items"]

    def kubeconfig_for(self, token):
        file = Path(mkdtemp(dir=self._home), "kubeconfig")
        file.write_text(self.control.kubeconfig_text(token))
        return file

    def audit(self):
        return self.control.audit()

    # Events in a cluster's life.

    def add_node(self, **options):
        return self.add_nodes(1, **options)[0]

    def add_nodes(self, how_many, *, kubelet=True, wait=True, **options):
        """Boots nodes side by side. For `options`, see Node."""
        nodes = [Node(self, f"node-{next(self._numbers)}", next(self._addresses), **options) for _ in range(how_many)]
        self.nodes += nodes
        _side_by_side(lambda node: node.boot(kubelet=kubelet, wait=wait), nodes)
        return nodes

    def remove_node(self, node):
        """As the autoscaler does."""
        node.power_off()
        self.request("DELETE", f"/api/v1/nodes/{node.name}")

    def mark_unreachable(self, node):
        """As the node controller does once a kubelet has been silent for 50 s."""
        ready = {"type": "Ready", "status": "Unknown", "reason": "NodeStatusUnknown"}
        path, kind = f"/api/v1/nodes/{node.name}/status", "application/strategic-merge-patch+json"
        self.request("PATCH", path, {"status": {"conditions": [ready]}}, content_type=kind)

    def stop_api_server(self):
        self.control.stop_api_server()

    def start_api_server(self):
        self.control.start_api_server()

    def api_server_hung(self):
        """For a `with` block, in which only the nodes can be asked anything."""
        return self.control.api_server_hung()

    def power_off_nodes(self):
        _side_by_side(Node.power_off, self.nodes)

    @contextmanager
    def with_own_nodes(self):
        """The same cluster for one of several threads. Its `nodes` are those that it adds, and go when it ends."""
        ours = copy.copy(self)
        ours.nodes = []
        try:
            yield ours
        finally:
            for node in ours.nodes:
                with suppress(control_plane.ApiError):  # Not every node has registered.
                    self.remove_node(node)
            ours._discard_nodes()

    def _discard_nodes(self):
        self.power_off_nodes()
        while self.nodes:
            shutil.rmtree(self.nodes.pop().folder)

    def reset(self):
        """Back to a control plane with no nodes and no objects. A new node is ready sooner than a cleaned one."""
        self._discard_nodes()
        self._numbers = count(1)
        self.control.reset()

    def log_tail(self, keep_in):
        """The end of each node's logs, by title. Whole copies go into the folder `keep_in`."""
        shutil.rmtree(keep_in, ignore_errors=True)
        keep_in.mkdir(parents=True)
        words = {}
        for log in self.control.folder.glob("*.log"):
            shutil.copy(log, keep_in)
        for node in self.nodes:
            for log in node.logs():
                name = "_".join([node.name, *log.relative_to(node.folder).parts])
                lines = shutil.copy(log, keep_in / name).read_text(errors="replace").splitlines()
                words[name] = "\n".join(line[:300] for line in lines[-(25 if "kube" not in log.name else 8) :])
        listing = self.kubectl("get", "nodes,pods", "--all-namespaces", "--output=wide", check=False)
        shown = "\n".join(listing.stdout.splitlines()[:40])
        return words | {"the cluster": f"{shown}{listing.stderr[-300:]}\nWhole logs are in {keep_in}"}


def with_brisk_probes(objects):
    """The kubelet asks every second whether an agent has started and is ready, which spares a wait at each pod."""
    return re.sub(r"((?:startup|readiness)Probe:\n(?:.*\n)*? *periodSeconds: )\d+", r"\g<1>1", objects)


def _side_by_side(function, items):
    with ThreadPoolExecutor(max(len(items), 1)) as pool:
        list(pool.map(function, items))
