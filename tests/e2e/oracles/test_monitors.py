"""A real Prometheus makes the right targets from the PodMonitor's rules."""

import json
import re
import subprocess

from podpatch.install.objects import InstallSettings, install_objects
from tests.e2e.harness.shell import eventually
from tests.hub.serving import ask


def test_a_pod_with_no_declared_port_is_scraped_at_the_agents(tools, tmp_path):
    *_, monitor = install_objects((), InstallSettings(relay_only=True, monitor="PodMonitor"))
    (endpoint,) = monitor["spec"]["podMetricsEndpoints"]
    # The operator only respells these keys. Debian's build can't discover pods, so their labels are given here.
    rules = json.dumps(endpoint["relabelings"]).replace("sourceLabels", "source_labels")
    pods = [
        {"targets": [address], "labels": {"__meta_kubernetes_pod_ip": address, "__meta_kubernetes_pod_node_name": node}}
        for node, address in {"four": "127.0.0.1", "six": "::1"}.items()
    ]
    job = {"job_name": "generated", "metrics_path": endpoint["path"], "static_configs": pods}
    job["relabel_configs"] = json.loads(rules.replace("targetLabel", "target_label"))
    (tmp_path / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    options = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address=127.0.0.1:0"]
    log = tmp_path / "log"

    def targets():
        address = re.search(r'"Listening on" address=(\S+)', log.read_text())
        assert address, log.read_text()
        reply = ask(f"http://{address[1]}", "/api/v1/targets")
        assert reply.status == 200
        found = json.loads(reply.text)["data"]["activeTargets"]
        return {(it["labels"]["job"], it["labels"]["node"], it["scrapeUrl"]) for it in found}

    with log.open("w") as output:
        prometheus = subprocess.Popen([tools.path("prometheus"), *options], cwd=tmp_path, stderr=output)
    try:
        assert eventually(targets) == {
            ("kube-proxy", "four", "http://127.0.0.1:19249/kube-proxy/metrics"),
            ("kube-proxy", "six", "http://[::1]:19249/kube-proxy/metrics"),
        }
    finally:
        prometheus.kill()
        prometheus.wait()
