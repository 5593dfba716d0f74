"""A node as GKE has them: containerd, a kubelet and a static kube-proxy, an /etc that is new at each boot, and a /var
that lasts."""

import json
import shutil
import uuid
from pathlib import Path
from string import Template

from tests.e2e.harness import control_plane, images
from tests.e2e.harness.agent import Agent, patch_options
from tests.e2e.harness.host import Host
from tests.e2e.harness.kube_proxy import KubeProxy
from tests.e2e.harness.shell import PODPATCH, eventually, run

MANIFESTS = "/etc/kubernetes/manifests"
MANIFEST = f"{MANIFESTS}/kube-proxy.manifest"

# The kubelet would set these for the whole machine, so it gets copies that already hold what it wants.
KERNEL_SETTINGS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1000000,
    "kernel/keys/root_maxbytes": 25000000,
}
MOUNTS = """
mount -t overlay overlay -o lowerdir=/etc,upperdir=$PWD/etc/upper,workdir=$PWD/etc/work /etc
mkdir -p /etc/kubernetes; mount --bind etc/kubernetes /etc/kubernetes
rm -f /etc/resolv.conf; : > /etc/resolv.conf
mount --bind var/lib /var/lib; mount --bind var/log /var/log; mount -t tmpfs tmpfs /run
mount --make-rshared /
"""
CONTAINERD = f"""
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{images.PAUSE}"
restrict_oom_score_adj = true  # lowering a score takes a capability that root may lack in a sandbox
disable_apparmor = true
cni = {{bin_dir = "/usr/lib/cni", conf_dir = "/etc/kubernetes/cni"}}
"""
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "staticPodPath": MANIFESTS,
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "evictionHard": {"memory.available": "1Mi"},
    "failSwapOn": False,
    "imageGCHighThresholdPercent": 100,
    "oomScoreAdj": 0,
    "volumePluginDir": "/var/lib/kubelet/volume-plugins",
}


def stock_manifest(cluster_images):
    template = Template(Path(__file__).with_name("kube-proxy.manifest").read_text())
    return template.substitute(image=cluster_images.kube_proxy, server=control_plane.SERVER).encode()


class Node(Host):
    def __init__(
        self,
        cluster,
        name,
        number,
        *,
        taints=(),
        labels=None,
        kubelet_flags=(),
        agent_image=True,
        manifest=True,
        store=None,
    ):
        """`manifest` is what the provider writes at each boot: True for the usual, None for no file, or its text."""
        super().__init__(name)
        self._cluster, self._number = cluster, number
        self.ip = f"{control_plane.NETWORK}.{number}"
        self.stock = stock_manifest(cluster.images) if manifest is True else manifest
        if isinstance(self.stock, str):
            self.stock = self.stock.encode()
        self.kube_proxy = KubeProxy(self)
        self.agent_image = agent_image  # takes effect at the next boot
        self.kubelet_flags = list(kubelet_flags)
        if taints:
            self.kubelet_flags.append(f"--register-with-taints={','.join(taints)}")
        if labels:
            self.kubelet_flags.append(f"--node-labels={','.join(f'{key}={it}' for key, it in labels.items())}")
        self._link = f"node{number}"
        (self.folder / "var/log").mkdir(parents=True)
        images.copy_store(store or cluster.images.store, self.folder / "var/lib/containerd")

    @property
    def manifest(self):
        """kube-proxy's, as a pathlib.Path."""
        return self.path(MANIFEST)

    def boot(self, *, kubelet=True, wait=True):
        self.boot_id = str(uuid.uuid4())
        shutil.rmtree(self.folder / "etc", ignore_errors=True)
        for folder in ("upper", "work", "kubernetes/manifests"):
            (self.folder / "etc" / folder).mkdir(parents=True)
        settings = KERNEL_SETTINGS | {"kernel/random/boot_id": self.boot_id}
        copies = [
            f"echo {value} > /run/setting-{number}; mount --bind /run/setting-{number} /proc/sys/{name}"
            for number, (name, value) in enumerate(settings.items())
        ]
        self.power_on(MOUNTS + "\n".join(copies))
        self._plug_in()
        self._write_configuration()
        containerd = self.start("containerd", "containerd", "--config=/etc/kubernetes/containerd.toml")
        eventually(lambda: containerd.check() and self._runtime_answers(), f"containerd on {self.name}", every=0.05)
        self.set_agent_image(self.agent_image)
        if kubelet:
            self.start_kubelet()
            if wait:
                self.wait_until_up()

    def wait_until_up(self):
        """Until this boot's Node is Ready and, where there is a manifest, kube-proxy has synced."""
        if self.stock:
            eventually(lambda: self.kubelet.check() and self.kube_proxy.synced(), f"kube-proxy on {self.name}")
        eventually(lambda: self.object()["status"]["nodeInfo"]["bootID"] == self.boot_id, f"{self.name} to register")
        eventually(lambda: self.condition("Ready")["status"] == "True", f"{self.name} to be Ready")

    def power_off(self):
        if self.pid:
            self._cluster.control.run("ip", "link", "delete", self._link, check=False)
        super().power_off()

    def reboot(self, *, kubelet=True, wait=True):
        """As after a loss of power: no process is warned. An agent from `start_agent` does not come back."""
        self.power_off()
        self.boot(kubelet=kubelet, wait=wait)

    def start_kubelet(self):
        self.kubelet = self.start(
            "kubelet",
            self._cluster.tools.path("kubelet"),
            *("--config=/etc/kubernetes/kubelet.yaml", "--kubeconfig=/etc/kubernetes/kubelet.kubeconfig"),
            *(f"--node-ip={self.ip}", "--v=2", *self.kubelet_flags),
        )

    def stop_kubelet(self):
        """Its containers keep running."""
        self.kubelet.kill()

    def cut_off(self):
        """No packet comes or goes, until `reconnect`."""
        self._cluster.control.run("ip", "link", "set", self._link, "nomaster")

    def reconnect(self):
        self._cluster.control.run("ip", "link", "set", self._link, "master", "lan")

    def set_agent_image(self, present):
        """Whether the agent's image is on the node. It can never be pulled."""
        self.agent_image = present
        ctr = ["ctr", "--namespace=k8s.io", "images"]
        if present != (images.AGENT in self.run(*ctr, "list", "--quiet").stdout.split()):
            self.run(*ctr, *(["tag", images.AGENT_SPARE] if present else ["remove"]), images.AGENT)

    def object(self):
        """The Node, from the API server."""
        return self._cluster.get(f"/api/v1/nodes/{self.name}")

    def condition(self, kind):
        """Empty if the Node has none of that kind."""
        return next((it for it in self.object()["status"].get("conditions", []) if it["type"] == kind), {})

    def taints(self):
        return {taint["key"] for taint in self.object()["spec"].get("taints", [])}

    def agent_status(self):
        """/status of the node's agent, be it the DaemonSet's or from `start_agent`."""
        return json.loads(self.get(f"http://{self.ip}:19249/status"))

    def state(self, pod="kube-proxy"):
        """What the node's agent says of a pod, such as "patched"; None while it says nothing."""
        try:
            return self.agent_status()["pods"].get(pod, {}).get("state")
        except OSError:
            return None

    def wait_for(self, *states, pod="kube-proxy", timeout=90):
        __tracebackhide__ = True

        def reached():
            state = self.state(pod)
            assert state in states, f"state {state}"
            return state

        return eventually(reached, f"{pod} on {self.name} to be {' or '.join(states)}", timeout=timeout)

    def podpatch(self, *arguments, **options):
        """Runs the checkout's podpatch on the node, outside any container."""
        __tracebackhide__ = True
        return self.run(PODPATCH, *arguments, **options)

    def apply(self, patch, *arguments, **options):
        """`podpatch apply`, for a patch's text, a Path, or a list of those."""
        __tracebackhide__ = True
        return self.podpatch("apply", *patch_options(patch, self.folder), *arguments, **options)

    def start_agent(self, patch, *arguments):
        """The checkout's `podpatch run` on the node, with no DaemonSet and no cluster."""
        return Agent(self, patch, arguments)

    def drift(self):
        """The provider puts its file back, with a plain `cp`. Returns once another kube-proxy has synced."""
        before = self.kube_proxy.started()
        self.manifest.write_bytes(self.stock)
        eventually(lambda: self.kube_proxy.started() != before and self.kube_proxy.synced(), "another kube-proxy")

    def logs(self):
        """The files that tell what happened here, the agent's included. They outlast a power cut."""
        pods = sorted(self.folder.glob("var/log/pods/*/*/*.log"), key=lambda log: log.stat().st_mtime)
        others = [self.folder / name for name in ("kubelet.log", "var/log/kube-proxy.log", "agent.log")]
        return [log for log in others + pods if log.exists() and log.stat().st_size]

    def _runtime_answers(self):
        """The kubelet's first call. It exits if that is refused, as it is for a while after containerd has "booted"."""
        answer = self.run(
            *("curl", "--noproxy", "*", "--http2-prior-knowledge", "--unix-socket", "/run/containerd/containerd.sock"),
            *("--header", "content-type: application/grpc", "--data-binary", "@-"),
            *("--dump-header", "-", "--output", "/dev/null", "http://localhost/runtime.v1.RuntimeService/Version"),
            input="\0" * 5,  # an empty gRPC message
            check=False,
        )
        return "grpc-status: 0" in answer.stdout

    def _plug_in(self):
        number = self._number
        # A fixed hardware address keeps the neighbours' ARP caches true over a reboot.
        peer = f"name eth0 address 02:00:00:00:00:{number:02x} netns {self.pid}"
        commands = f"""link add {self._link} type veth peer {peer}
            link set {self._link} master lan up
            route replace 10.78.{number}.0/24 via {self.ip}\n"""
        with self._cluster.control.network():
            run("ip", "-batch", "-", input=commands)
        self.sh(f"""
            ip address add {self.ip}/24 dev eth0
            ip link set eth0 up
            ip route add default via {control_plane.ADDRESS}
            echo 1 > /proc/sys/net/ipv4/ip_forward""")

    def _write_configuration(self):
        control = self._cluster.control
        addresses = {"type": "host-local", "subnet": f"10.78.{self._number}.0/24", "routes": [{"dst": "0.0.0.0/0"}]}
        bridge = {"type": "bridge", "bridge": "cni0", "isGateway": True, "ipam": addresses}
        self.write("/etc/kubernetes/cni/e2e.conf", json.dumps({"cniVersion": "0.4.0", "name": "e2e", **bridge}))
        self.write("/etc/kubernetes/containerd.toml", CONTAINERD)
        self.write("/etc/kubernetes/kubelet.yaml", json.dumps(KUBELET))
        self.write("/etc/kubernetes/kubelet.kubeconfig", control.kubeconfig_text(control.tokens["kubelet"]))
        self.write("/var/lib/kube-proxy/kubeconfig", control.kubeconfig_text(control.tokens["kube-proxy"]))
        if self.stock:
            self.write(MANIFEST, self.stock)
