"""Valid patches that harm kube-proxy in a way that its sync does not show."""

import re

from tests.e2e.harness.agent import patch


def for_container(fields, **others):
    return patch(merge={"spec": {"containers": [{"name": "kube-proxy", **fields}]}}, **others)


def wrong_liveness_probe(**fields):
    probe = {"httpGet": {"path": "/livez", "port": 10266}, "initialDelaySeconds": 10}
    return for_container({"livenessProbe": probe}, **fields)


def dying_after(seconds, node, **fields):
    """kube-proxy works for that long after each start."""
    line = re.search(r"exec (kube-proxy .*)", node.stock.decode())[1]
    return for_container({"command": ["/bin/sh", "-c", f"exec timeout {seconds} {line}"]}, **fields)
