"""A reader's terminal, on the simulated cluster. podpatch is real, and the two uses of kubectl are modelled."""

import json
import shlex
import subprocess
import sys
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from ruamel.yaml import YAML

from podpatch.cluster.operator.mirror_pods import MIRROR_ANNOTATION, SYSTEM_PODS
from podpatch.core.rollout.strategy import option_values
from podpatch.install.packing import sources_in
from podpatch.manifest.pod import read_manifest
from tests.cluster.fake_api import Answer

BLANKS = {"REGISTRY/podpatch:TAG": "registry.invalid/podpatch:1", "NODE": "node-1"}


class Terminal:
    def __init__(self, fleet, kubeconfig):
        self.fleet, self._kubeconfig = fleet, kubeconfig
        fleet.api.hooks.append(lambda request: request.path == "/version" and Answer(200, {"gitVersion": "v1.34.0"}))
        for machine in fleet.with_nodes(3):
            mirror = json.loads(json.dumps(read_manifest(machine.manifest.read_bytes(), machine.name).pod))
            mirror["metadata"].setdefault("annotations", {})[MIRROR_ANNOTATION] = "hash"
            mirror["spec"]["nodeName"] = machine.name
            fleet.api.put(f"{SYSTEM_PODS}/kube-proxy-{machine.name}", mirror)

    def run(self, line):
        """Returns the exit code, and what was printed on stdout."""
        for blank, value in BLANKS.items():
            line = line.replace(blank, value)
        match shlex.split(line):
            case ["podpatch", "daemonset", *options, "|", "kubectl", "apply", "-f", "-"]:
                return 0, self._apply(self.fleet.podpatch("daemonset", *options).stdout)
            case ["kubectl", "-n", "kube-system", "get", "pod", name, "-o", "yaml", ">", file]:
                YAML().dump(self.fleet.api.objects[f"{SYSTEM_PODS}/{name}"], Path(file))
                return 0, ""
            case ["podpatch", "hub"]:
                return 0, self._front_page_of_the_hub()
            case ["podpatch", "uninstall"]:
                words = ["uninstall", "--yes"]  # the reader's answer to its question
            case ["podpatch", *words]:
                pass
            case _:
                raise AssertionError(f"no test runs this command: {line}")
        result = self.fleet.podpatch(*words, expect=None)
        return result.exit_code, result.stdout if result.exit_code < 2 else result.output

    def _apply(self, text):
        (daemonset,) = [obj for obj in YAML(typ="safe").load_all(text) if obj["kind"] == "DaemonSet"]
        args = daemonset["spec"]["template"]["spec"]["containers"][0]["args"]
        settings = {
            "stages": tuple(option_values(args, "--stage")),
            "windows": tuple(option_values(args, "--window")),
            "bake": "".join(option_values(args, "--bake")),
        }
        self.fleet.apply(sources_in(daemonset), **settings)
        assert list(self.fleet.daemonset.template.args) == args, "the simulated DaemonSet lacks an option"
        return ""

    def _front_page_of_the_hub(self):
        options = ["--listen=127.0.0.1:0", f"--kubeconfig={self._kubeconfig}"]  # its usual port may be taken
        with subprocess.Popen([sys.executable, "-m", "podpatch", "hub", *options], stdout=subprocess.PIPE) as hub:
            try:
                (url,) = [word for word in hub.stdout.readline().decode().split() if word.startswith("http://")]
                with build_opener(ProxyHandler({})).open(url, timeout=60) as answer:
                    return answer.read().decode()
            finally:
                hub.terminate()
