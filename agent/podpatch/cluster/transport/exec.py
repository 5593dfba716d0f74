"""Reads a node's manifests by exec into its agent, so the user's own rights decide and no port ever serves them."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import httpx2 as httpx
import msgspec
from httpx2.websockets import HTTPXWSException, WebSocketUpgradeError

from podpatch.cluster.operator.fleet import read_agents, read_daemonset, read_node
from podpatch.cluster.transport.api import PODS, Api
from podpatch.core.terminal import one_line
from podpatch.errors import Refusal
from podpatch.names import NAME

_STDOUT, _STDERR, _END = b"\x01", b"\x02", b"\x03"  # the first byte of a message names its channel
MAX_OUTPUT_BYTES = 64 * 1024 * 1024


class PodFiles(NamedTuple):
    file: str
    base: bytes
    current: bytes


class _Files(msgspec.Struct):
    file: str
    base: bytes
    current: bytes


class _Bases(msgspec.Struct):
    version: Literal[1]
    pods: dict[str, _Files]


class _End(msgspec.Struct):
    status: str = ""
    message: str = ""


def node_manifests(api: Api, node: str) -> tuple[dict[str, str], dict[str, PodFiles]]:
    """The node's labels, and its static pods by name."""
    labels = read_node(api, node).metadata.labels
    agent = read_agents(api, node).get(node)
    if agent is None or agent.trouble:
        read_daemonset(api)
        why = f" ({one_line(agent.trouble)})" if agent else ""
        raise Refusal(f"node {node} has no running agent{why}", "`podpatch status` says more.")
    return labels, agent_manifests(api, agent.pod)


def agent_manifests(api: Api, agent_pod: str) -> dict[str, PodFiles]:
    try:
        bases = msgspec.json.decode(run_in_agent(api, agent_pod, [NAME, "bases"]), type=_Bases)
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise Refusal(
            f"can't read the answer of agent {agent_pod}", "Use the same release of podpatch as the DaemonSet does."
        ) from None
    return {pod: PodFiles(it.file, it.base, it.current) for pod, it in bases.pods.items()}


def run_in_agent(api: Api, agent_pod: str, command: Sequence[str]) -> bytes:
    """What the command printed, if it succeeded."""
    output = {_STDOUT: bytearray(), _STDERR: bytearray()}
    try:
        with api.http.websocket(
            f"{PODS}/{agent_pod}/exec",
            params={"container": NAME, "command": list(command), "stdout": "true", "stderr": "true"},
            subprotocols=["v4.channel.k8s.io"],
            timeout=api.answer_seconds,
            max_message_size_bytes=MAX_OUTPUT_BYTES,
            keepalive_ping_interval_seconds=None,
            extensions=api.extensions,
        ) as socket:
            while (message := socket.receive_bytes(timeout=api.answer_seconds))[:1] != _END or not message[1:]:
                output.setdefault(message[:1], bytearray()).extend(message[1:])
                if sum(map(len, output.values())) > MAX_OUTPUT_BYTES:
                    raise Refusal(f"agent {agent_pod} prints without end")
    except WebSocketUpgradeError as error:
        status = error.response.status_code
        raise api.failure(status, f"exec into pod {NAME}/{agent_pod}: {error.response.reason_phrase}") from None
    except TimeoutError:
        raise Refusal(f"agent {agent_pod} did not answer in time") from None
    except HTTPXWSException:
        raise Refusal(f"the connection to agent {agent_pod} broke") from None
    except httpx.HTTPError as error:
        raise api.unreachable(error) from None
    end = msgspec.json.decode(message[1:], type=_End)
    if end.status != "Success":
        words = output[_STDERR].decode(errors="replace").strip().rpartition("\n")[2].removeprefix("Error: ")
        raise Refusal(f"`{' '.join(command)}` failed in agent {agent_pod}: {one_line(words or end.message)}")
    return bytes(output[_STDOUT])
