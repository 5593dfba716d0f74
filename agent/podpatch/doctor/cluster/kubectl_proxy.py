"""Finds DaemonSets that run `kubectl proxy`. They are often named kube-proxy, but have nothing to do with it."""

import re
from collections.abc import Iterator

from podpatch.doctor.cluster.objects import ClusterSurvey, is_kubectl_proxy
from podpatch.doctor.finding import Finding, NextStep, problem, yaml_scalar

_LOOPBACK = re.compile(r"localhost|127\..*|::1")
_USE_A_SIDECAR = (
    "Run it as a sidecar: add this to the containers of the pod that needs it, which then calls "
    "http://localhost:8001 with its own service account's rights:"
)


def kubectl_proxies(cluster: ClusterSurvey) -> Iterator[Finding]:
    for daemonset in cluster.daemonsets or ():
        pod = daemonset.pod
        if not (container := next(filter(is_kubectl_proxy, pod.containers), None)):
            continue
        given = re.findall(r"""--address[= ]["']?([^\s"';]*)""", " ".join(container.command + container.args))
        address = given[-1] if given else "127.0.0.1"
        if _LOOPBACK.fullmatch(address) and len(pod.containers) > 1 and not pod.host_network:
            continue  # it is already a sidecar
        exposure = _exposure(address, pod.host_network, f"{daemonset.metadata.namespace}/{pod.service_account_name}")
        sidecar = f"- name: kubectl-proxy\n  image: {yaml_scalar(container.image)}\n  command: [kubectl, proxy]\n"
        yield problem(
            "kubectl-proxy",
            f"{daemonset} runs `kubectl proxy`, which is not kube-proxy",
            [f"its container {container.name} runs `kubectl proxy`, listening on {address or 'every address'}"],
            f"`kubectl proxy` forwards requests to the API server, and has nothing to do with Services. {exposure}",
            NextStep(_USE_A_SIDECAR, config=sidecar),
        )


def _exposure(address: str, host_network: bool, account: str) -> str:
    risk = f"whoever can reach the pod acts as the service account {account}, with no login."
    if not _LOOPBACK.fullmatch(address):
        return f"With --address={address}, {risk} --accept-hosts checks only the Host header, which the client chooses."
    who = (
        "It listens on the node's localhost, which every hostNetwork pod reaches with no login, and no other pod does."
        if host_network
        else "It listens on localhost, and each pod has a localhost of its own, so no other pod can reach it."
    )
    return f"{who} --address=0.0.0.0 with --accept-hosts='.*' would make it reachable, but then {risk}"
