"""One node: the real agent on a real folder, with a modelled kubelet."""

from functools import partial
from types import SimpleNamespace

from podpatch.cluster.agent.client import ClusterClient
from podpatch.core.cluster_view import ClusterView
from podpatch.core.pod.checks import ProbeResult
from podpatch.core.pod.phases import Purpose
from podpatch.core.pod.state import Owner
from podpatch.core.rollout.strategy import Strategy
from podpatch.core.rollout.views import AgentConfig
from podpatch.runtime.agent import Agent
from podpatch.runtime.patches import Patches
from podpatch.runtime.settings import AgentSettings
from tests.runtime.control_plane_world import API, ControlPlanePod, manifest
from tests.runtime.kubelet import Kubelet
from tests.runtime.world import STOCK
from tests.simulation.patches import name_in


class Machine:
    def __init__(self, name, root, scheduler, is_control_plane=False):
        self.name, self._scheduler = name, scheduler
        self.boots, self.is_cut_off, self.clock_error = 0, False, 0
        self.settings = AgentSettings(
            manifests=root / "manifests", state=root / "state", logs=root, owner=Owner.DAEMONSET
        )
        self.manifest = root / "manifests/kube-proxy.manifest"
        self.manifest.parent.mkdir(parents=True)
        self.manifest.write_bytes(STOCK)
        self.kubelet = Kubelet(self.manifest, lambda: scheduler.now)
        self.kubelets = {"kube-proxy": self.kubelet}
        if is_control_plane:
            (root / "manifests/api.json").write_bytes(manifest(API))
            self.kubelets[API] = ControlPlanePod(root / "manifests/api.json", lambda: scheduler.now)
        self.process = self.agent = self.template = None
        self.tick()

    def tick(self):
        for kubelet in self.kubelets.values():
            kubelet.tick()

    def start_agent(self, template):
        self.template = template
        self.process = SimpleNamespace(is_alive=True, clock_error=self.clock_error, machine=self)
        self._scheduler.spawn(partial(self._run_agent, template, self.process), self.process)

    def stop_agent(self):
        if self.agent:
            self._scheduler.spawn(self.agent.stop, self.process)

    def kill_agent(self):
        if self.process:
            self.process.is_alive = False
        if self.agent:
            self.agent.loop.close()
        self.process = self.agent = self.template = None

    def reboot(self):
        """As on GKE, where /etc is new at every boot."""
        self.kill_agent()
        self.boots += 1
        self.manifest.write_bytes(STOCK)
        for kubelet in self.kubelets.values():
            kubelet.reboot()

    def overwrite(self, data):
        if self.agent:
            self.agent.loop.folder.close()
            self.agent.wake()
        self.manifest.write_bytes(data)
        self.tick()

    @property
    def report(self):
        return self.agent.loop.report if self.agent else None

    @property
    def pod(self):
        return next((pod for pod in self.report.pods if pod.pod == "kube-proxy"), None) if self.agent else None

    @property
    def runs(self):
        """The name of the patch in the manifest."""
        return name_in(self.manifest.read_text())

    @property
    def started(self):
        """The name of the patch of each pod that the kubelet has started, after the first."""
        return [name_in(instance.command) for instance in self.kubelet.starts[1:]]

    @property
    def attempt(self):
        state = self.agent.loop.shared.current.pods.get("kube-proxy") if self.agent else None
        return state.attempt if state and state.attempt and state.attempt.purpose is not Purpose.CONFIRM else None

    def probe(self, check, try_cluster_ip=False):
        if check[0].port != 6443:
            return self.kubelet.probe(check, try_cluster_ip)
        pod = self.kubelets[API]
        return ProbeResult(check, self._scheduler.now, pod.works, pod.answers, "ready" if pod.works else "not ready")

    def _run_agent(self, template, process):
        agent = self.agent = Agent(self.settings, Patches.fixed(template.sources), ClusterView())
        config = AgentConfig(self.name, template.sources, Strategy.from_args(template.args))
        agent.join_cluster(ClusterClient(config, "simulated", agent.wake), "simulated")
        step = agent.loop.step

        def step_beside_the_kubelet(*arguments):
            self.tick()
            seconds = step(*arguments)
            self.tick()
            return max(seconds, 0.2)  # the real loop looks more often in a handover, which would only cost time here

        agent.loop.step = step_beside_the_kubelet
        agent.run()
        if self.process is process:
            self.kill_agent()
