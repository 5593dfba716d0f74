"""The YAML that installs podpatch. It is written as text, since people read it, review it and edit it.

chart/ renders the same objects, and a test compares the two. What no setting changes is in fixed/.
"""

import json
import re
from collections.abc import Iterable, Sequence
from importlib.resources import files
from typing import Any

from ruamel.yaml import YAML

from podpatch.install.monitors import monitors
from podpatch.install.packing import pack
from podpatch.install.settings import Settings
from podpatch.names import LOGS_FOLDER, MANIFESTS_FOLDER, PATCHES_VARIABLE, RELAY_ONLY, STARTUP_TAINT, STATE_FOLDER
from podpatch.patch.source import Source

__all__ = ["Settings", "install_objects", "install_yaml"]

_HEADING = """\
# Printed by `podpatch daemonset`, for `kubectl apply`. The image and the patches are in the DaemonSet, below.
# Deleting these objects reverts nothing: `podpatch uninstall` does.
"""


def install_yaml(sources: Sequence[Source], settings: Settings) -> str:
    # In the order that they must be made: the policies stand before the agents have rights, and both before any pod.
    fixed = ["namespace"] if settings.relay_only else ["namespace", "quota", "policy", "rbac"]
    documents = [(files(__package__) / "fixed" / f"{name}.yaml").read_text("utf-8") for name in fixed]
    documents = [text.replace(STARTUP_TAINT, settings.startup_taint) for text in documents]
    return _HEADING + "---\n".join([*documents, _daemonset(sources, settings), *monitors(settings)])


def install_objects(sources: Sequence[Source], settings: Settings) -> list[dict[str, Any]]:
    return list(YAML(typ="safe", pure=True).load_all(install_yaml(sources, settings)))


def _daemonset(sources: Sequence[Source], settings: Settings) -> str:
    return f"""\
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: podpatch
  namespace: podpatch
  labels: {{app.kubernetes.io/name: podpatch}}
spec:
  selector:
    matchLabels: {{app.kubernetes.io/name: podpatch}}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {{maxUnavailable: {json.dumps(settings.max_unavailable)}, maxSurge: 0}}
  template:
    metadata:
      labels: {{app.kubernetes.io/name: podpatch}}
    spec:
      containers:
      - name: podpatch
        image: {_scalar(settings.image)}
        imagePullPolicy: IfNotPresent
        env:
{_indent(8, _env(sources, settings))}
        args:
{_indent(8, _list(_args(settings)))}
{_indent(8, _probes(settings.port))}
        # No CPU limit: it would slow a rollback.
        resources:
          requests: {{cpu: 20m, memory: 64Mi}}
          limits: {{memory: 256Mi}}
        terminationMessagePolicy: FallbackToLogsOnError
        securityContext:
{_indent(10, _security(settings))}
{_indent(6, "automountServiceAccountToken: false" if settings.relay_only else _HOST_ACCESS)}
      # It starts on any node, before the pod network and the cluster's DNS do.
      hostNetwork: true
      dnsPolicy: Default
      enableServiceLinks: false
      tolerations:
      - operator: Exists
      # No agent can run on an Autopilot node, and one that never starts would stall each rollout.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - {{key: cloud.google.com/autopilot-managed-node, operator: DoesNotExist}}
{_indent(6, _placement(settings))}
"""


def _env(sources: Sequence[Source], settings: Settings) -> str:
    node_ip = "- name: NODE_IP\n  valueFrom: {fieldRef: {fieldPath: status.hostIP}}"
    if settings.relay_only:
        return node_ip
    return f"""\
# Each patch file follows a line `--- # NAME`. Write every $ as $$. A change here is a rolling update.
- name: {PATCHES_VARIABLE}
  value: {_literal_block(pack(sources))}
- name: NODE_NAME
  valueFrom: {{fieldRef: {{fieldPath: spec.nodeName}}}}
{node_ip}"""


def _args(settings: Settings) -> list[str]:
    listen = f"--listen=$(NODE_IP):{settings.port}"
    allowed = [f"--relay-allow={network}" for network in settings.relay_allow]
    if settings.relay_only:
        return ["run", RELAY_ONLY, listen, *allowed]
    args = ["run", "--node-name=$(NODE_NAME)", listen, f"--spread={settings.spread}"]
    if settings.api_server:
        args.append(f"--api-server={settings.api_server}")
    if settings.startup_taint != STARTUP_TAINT:
        args.append(f"--startup-taint={settings.startup_taint}")
    return [*args, "--relay", *allowed] if settings.relay else args


def _probes(port: int) -> str:
    return f"""\
# A port that is taken must not stop the agent. So none is declared, which would keep the pod off that node,
# and the start-up probe never gives up: it holds the liveness probe back until the agent has its port.
startupProbe:
  httpGet: {{path: /livez, port: {port}}}
  periodSeconds: 2
  failureThreshold: 1000000000
# After ten minutes the kubelet has forgotten its back-off, so even a flooded port can't cause a crash loop.
livenessProbe:
  httpGet: {{path: /livez, port: {port}}}
  periodSeconds: 60
  timeoutSeconds: 10
  failureThreshold: 11
readinessProbe:
  httpGet: {{path: /readyz, port: {port}}}
  periodSeconds: 5
  timeoutSeconds: 4"""


def _security(settings: Settings) -> str:
    user = 65534 if settings.relay_only else 0
    common = f"runAsUser: {user}\nrunAsGroup: {user}\nreadOnlyRootFilesystem: true\n"
    if settings.privileged:
        return f"{common}privileged: true"
    return f"""{common}\
allowPrivilegeEscalation: false
capabilities: {{drop: [ALL]}}
seccompProfile: {{type: RuntimeDefault}}"""


_HOST_ACCESS = f"""\
  volumeMounts:
  - {{name: manifests, mountPath: {MANIFESTS_FOLDER}}}
  - {{name: state, mountPath: {STATE_FOLDER}}}
  - {{name: logs, mountPath: {LOGS_FOLDER}, readOnly: true}}
volumes:
- name: manifests
  hostPath: {{path: {MANIFESTS_FOLDER}, type: DirectoryOrCreate}}
- name: state
  hostPath: {{path: {STATE_FOLDER}, type: DirectoryOrCreate}}
- name: logs
  hostPath: {{path: {LOGS_FOLDER}, type: Directory}}
serviceAccountName: podpatch
priorityClassName: system-node-critical"""


def _placement(settings: Settings) -> str:
    labels = {**settings.node_selector, "kubernetes.io/os": "linux"}
    lines = ["nodeSelector:", *(f"  {_scalar(key)}: {_scalar(value)}" for key, value in sorted(labels.items()))]
    if settings.pull_secrets:
        lines += ["imagePullSecrets:", *(f"- name: {_scalar(name)}" for name in settings.pull_secrets)]
    return "\n".join(lines)


def _literal_block(text: str) -> str:
    if not text:
        return '""'
    keep_blank_lines = "+" if text.endswith("\n\n") else ""
    return f"|{keep_blank_lines}\n" + _indent(4, text.removesuffix("\n"))


def _scalar(text: str) -> str:
    """Plain only where no YAML dialect could read anything else."""
    shaped_like_text = re.fullmatch(r"(--)?[a-z][\w./:@=$()-]*[\w)]", text, re.ASCII)
    is_keyword = text.lower() in {"yes", "no", "on", "off", "true", "false", "null"}
    return text if shaped_like_text and not is_keyword else json.dumps(text)


def _list(items: Iterable[str]) -> str:
    return "\n".join(f"- {_scalar(item)}" for item in items)


def _indent(width: int, text: str) -> str:
    # textwrap.indent would pass over a line of spaces, and a patch's must arrive as they are.
    return "\n".join(" " * width + line if line else "" for line in text.split("\n"))
