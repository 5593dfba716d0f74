"""A control plane as kubeadm makes it: stacked etcd and an API server on each node, as static pods under real kubelets.

It takes the place of the harness's own API server. A load balancer listens at that one's address, and the CA and the
tokens are the same, so the kubelets, kubectl and the rest of the harness need no other settings.
"""

import hashlib
import http.client
import io
import json
import re
import shutil
import ssl
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from ruamel.yaml import YAML

from tests.e2e.harness import control_plane, load_balancer
from tests.e2e.harness.node import MANIFESTS
from tests.e2e.harness.shell import eventually, locked, run

ROLE = "node-role.kubernetes.io/control-plane"
PKI = "/etc/kubernetes/pki"
GRACE_SECONDS = 3  # kubeadm's API server uses all of its 30
# Three members and three API servers share a few busy cores.
ETCD_FLAGS = {"election-timeout": "5000", "heartbeat-interval": "250"}
QUOTA_MIB = 16  # small, so that a test can outgrow it
PROGRAMS = ("kube-apiserver", "kube-controller-manager", "kube-scheduler")


class KubeadmControlPlane:
    def __init__(self, cluster, size=3, *, local_kubelets=False, static_controllers=False):
        """With `local_kubelets`, each kubelet talks to its own node's API server, and not to the load balancer.

        With `static_controllers`, the controller manager and the scheduler are static pods too.
        """
        self._cluster, self._control, self._tools = cluster, cluster.control, cluster.tools
        self.etcd_version = run(self._tools.path("etcd"), "--version").stdout.split()[2]
        self.next_version = re.sub(r"\d+$", lambda it: str(int(it[0]) + 1), self._tools.version)
        self._programs = PROGRAMS if static_controllers else PROGRAMS[:1]
        self._archives = [
            _image(self._tools, "etcd", self.etcd_version),
            *(_image(self._tools, program, self._tools.version, self.next_version) for program in self._programs),
        ]
        self._tls = ssl.create_default_context(cafile=self._control.ca_file)
        cluster.stop_api_server()
        self.nodes = cluster.add_nodes(size, kubelet=False, manifest=None)
        self._make_authorities()
        with ThreadPoolExecutor(size) as pool:
            list(pool.map(self._set_up, self.nodes))
        backends = [node.ip for node in self.nodes]
        self._control.start("load-balancer", sys.executable, load_balancer.__file__, control_plane.ADDRESS, *backends)
        for node in self.nodes:
            if local_kubelets:
                kubeconfig = node.path("/etc/kubernetes/kubelet.kubeconfig")
                kubeconfig.write_text(kubeconfig.read_text().replace(control_plane.ADDRESS, node.ip))
            node.start_kubelet()
        for node in self.nodes:
            eventually(lambda node=node: self.request(node, "/readyz"), f"the API server on {node.name}", timeout=180)
        eventually(lambda: cluster.get("/readyz"), "the load balancer")
        if not static_controllers:
            self._start_controllers()
        for node in self.nodes:
            node.wait_until_up()
            cluster.kubectl("label", "node", node.name, f"{ROLE}=")

    def request(self, node, path, timeout=10):
        """A GET from one node's API server, past the load balancer. An OSError unless the status is 200."""
        headers = {"Authorization": f"Bearer {self._control.tokens['admin']}"}
        with closing(http.client.HTTPSConnection(node.ip, 6443, context=self._tls, timeout=timeout)) as connection:
            with self._control.network():
                connection.connect()
            try:
                connection.request("GET", path, headers=headers)
                response = connection.getresponse()
                text = response.read().decode()
            except http.client.HTTPException as error:
                raise OSError(repr(error)) from error
        if response.status != 200:
            raise control_plane.ApiError(response.status, text)
        return text

    def etcdctl_command(self, *arguments):
        """For the member on the node that runs it."""
        files = {"cacert": "ca.crt", "cert": "healthcheck-client.crt", "key": "healthcheck-client.key"}
        credentials = (f"--{flag}={PKI}/etcd/{file}" for flag, file in files.items())
        return self._tools.path("etcdctl"), "--endpoints=https://127.0.0.1:2379", *credentials, *arguments

    def outgrow_quota(self, node):
        for number in range(QUOTA_MIB + 2):
            node.run(*self.etcdctl_command("put", f"/ballast/{number}"), input="x" * (1 << 20))

    def reboot(self, node):
        """After a power cut. Unlike the harness's other nodes, one of kubeadm's keeps its /etc/kubernetes."""
        node.power_off()
        kept = (node.folder / "etc/kubernetes").rename(node.folder / "kept")
        node.boot(kubelet=False)
        shutil.copytree(kept, node.path("/etc/kubernetes"), dirs_exist_ok=True)
        shutil.rmtree(kept)
        node.start_kubelet()
        eventually(lambda: self.request(node, "/readyz"), f"the API server on {node.name}", timeout=180)

    def prepare_upgrade(self, node, newer):
        """Gives the node the images of the Tools `newer`, and the cluster the record that `kubeadm init` leaves."""
        for program in PROGRAMS:
            node.run("ctr", "--namespace=k8s.io", "images", "import", _image(newer, program, newer.version))
        self._kubeadm(node, "upload-config", "all")

    def upgrade_api_server(self, node):
        """As `kubeadm upgrade` does: write a manifest for the next version, move the old one out and the new one in."""
        new = node.path("/etc/kubernetes/kube-apiserver.new")
        new.write_text(node.provided["kube-apiserver"].replace(f":{self._tools.version}", f":{self.next_version}"))
        node.provided["kube-apiserver"] = new.read_text()
        new.chmod(0o600)
        manifest_of(node, "kube-apiserver").rename(new.with_suffix(".old"))
        new.rename(manifest_of(node, "kube-apiserver"))

    def _make_authorities(self):
        """On the first node, from which the others copy them, as `kubeadm join` does."""
        first, folder = self.nodes[0], self._control.folder
        for ours, theirs in {"ca.crt": "ca.crt", "ca.key": "ca.key", "accounts.key": "sa.key"}.items():
            first.write(f"{PKI}/{theirs}", (folder / ours).read_bytes())
        first.write(f"{PKI}/tokens.csv", (folder / "tokens.csv").read_bytes())
        first.run("openssl", "pkey", "-pubout", "-in", f"{PKI}/sa.key", "-out", f"{PKI}/sa.pub")
        for authority in ("etcd-ca", "front-proxy-ca"):
            self._kubeadm(first, "certs", authority)
        for node in self.nodes[1:]:
            shutil.copytree(first.path(PKI), node.path(PKI))

    def _set_up(self, node):
        for archive in self._archives:
            node.run("ctr", "--namespace=k8s.io", "images", "import", archive)
        for phase in (("certs", "all"), ("kubeconfig", "all"), ("etcd", "local")):
            self._kubeadm(node, *phase)
        for program in self._programs:
            self._kubeadm(node, "control-plane", program.removeprefix("kube-"))
        api_server, grace = manifest_of(node, "kube-apiserver"), f"  terminationGracePeriodSeconds: {GRACE_SECONDS}\n"
        api_server.write_text(api_server.read_text().replace("\nspec:\n", f"\nspec:\n{grace}"))
        node.provided = {pod: manifest_of(node, pod).read_text() for pod in ("etcd", "kube-apiserver")}

    def _kubeadm(self, node, *phase):
        members = ",".join(f"{it.name}=https://{it.ip}:2380" for it in self.nodes)
        api_flags = {"token-auth-file": f"{PKI}/tokens.csv", "kubelet-preferred-address-types": "InternalIP"}
        init = {
            "kind": "InitConfiguration",
            "localAPIEndpoint": {"advertiseAddress": node.ip},
            "nodeRegistration": {"name": node.name, "criSocket": "unix:///run/containerd/containerd.sock"},
        }
        etcd_flags = ETCD_FLAGS | {"initial-cluster": members, "quota-backend-bytes": str(QUOTA_MIB << 20)}
        etcd = {"imageTag": self.etcd_version, "extraArgs": self._flags(etcd_flags)}
        cluster = {
            "kind": "ClusterConfiguration",
            "kubernetesVersion": self._tools.version,
            "imageRepository": "localhost",
            "networking": {"serviceSubnet": "10.96.0.0/24"},
            "apiServer": {"certSANs": [control_plane.ADDRESS, "127.0.0.1"], "extraArgs": self._flags(api_flags)},
            # The kubelet would make the default folder, in the machine's own /usr.
            "controllerManager": {"extraArgs": self._flags({"flex-volume-plugin-dir": "/var/lib/flexvolume"})},
            "etcd": {"local": etcd},
        }
        version = {"apiVersion": f"kubeadm.k8s.io/{'v1beta3' if self._is_old else 'v1beta4'}"}
        with node.path("/etc/kubernetes/kubeadm.yaml").open("w") as file:
            YAML().dump_all([version | init, version | cluster], file)
        node.run(self._tools.path("kubeadm"), "init", "phase", *phase, "--config=/etc/kubernetes/kubeadm.yaml")

    @property
    def _is_old(self):
        return self._tools.kubernetes == "1.30"

    def _flags(self, flags):
        return flags if self._is_old else [{"name": name, "value": value} for name, value in flags.items()]

    def _start_controllers(self):
        folder = self._control.folder
        client = [f"--kubeconfig={folder}/controllers.kubeconfig", "--leader-elect=false", "--secure-port=0"]
        self._control.start(
            "kube-controller-manager",
            self._tools.path("kube-controller-manager"),
            *(*client, "--kube-api-qps=200", "--kube-api-burst=400", f"--root-ca-file={self._control.ca_file}"),
            f"--service-account-private-key-file={folder}/accounts.key",
            f"--flex-volume-plugin-dir={folder}/plugins",
        )
        self._control.start("kube-scheduler", self._tools.path("kube-scheduler"), *client)


def manifest_of(node, pod):
    return node.path(f"{MANIFESTS}/{pod}.yaml")


def processes(node, program):
    """The command line of each process of that program on the node, by its id there."""
    found = {}
    for file in node.path("/proc").glob("[0-9]*/cmdline"):
        try:
            words = file.read_text().split("\0")
        except OSError:
            continue
        if any(Path(word).name == program for word in words[:3]):  # an interpreter and its options come first
            found[file.parent.name] = words
    return found


def _image(tools, program, *tags):
    """A docker-archive of one layer, with the program and the loader and C library that it needs."""
    archive = tools.folder / f"{program}-{'-'.join(tags)}.tar"
    with locked(tools.folder / "lock"):
        if archive.exists():
            return archive
        layer = io.BytesIO()
        libraries = re.findall(r"\s(/(?:usr/)?lib\S+) \(", run("ldd", "/bin/sh").stdout)
        with tarfile.open(fileobj=layer, mode="w", dereference=True) as tar:
            tar.add(tools.bin / program, f"usr/local/bin/{program}")
            for library in libraries:
                tar.add(library)
        config = {
            "architecture": run("dpkg", "--print-architecture").stdout.strip(),
            "os": "linux",
            "config": {"Env": ["PATH=/usr/local/bin"]},
            "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer.getvalue()).hexdigest()}"]},
        }
        index = [{"Config": "config", "RepoTags": [f"localhost/{program}:{it}" for it in tags], "Layers": ["layer"]}]
        files = {"layer": layer.getvalue(), "config": json.dumps(config).encode()}
        with tarfile.open(archive.with_suffix(".new"), "w") as tar:
            for name, data in (files | {"manifest.json": json.dumps(index).encode()}).items():
                entry = tarfile.TarInfo(name)
                entry.size = len(data)
                tar.addfile(entry, io.BytesIO(data))
        return archive.with_suffix(".new").rename(archive)
