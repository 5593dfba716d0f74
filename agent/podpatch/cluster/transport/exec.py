"""Runs a command in an agent's container, as `kubectl exec` does. It sends no input, so the WebSocket is only read."""

import base64
import os
from collections.abc import Iterator, Sequence

import msgspec
import wsproto

from podpatch.cluster.transport.api import PODS, Api, ApiResponse
from podpatch.core.terminal import one_line
from podpatch.errors import Refusal
from podpatch.names import NAME

_STDOUT, _STDERR, _EXIT = b"\x01", b"\x02", b"\x03"  # the first byte of a message names its channel
MAX_OUTPUT_BYTES = 64 * 1024 * 1024


class _ExitStatus(msgspec.Struct):
    status: str = ""
    message: str = ""


def run_in_agent(api: Api, agent_pod: str, command: Sequence[str]) -> bytes:
    """What the command printed, if it succeeded."""
    output = {_STDOUT: bytearray(), _STDERR: bytearray()}
    query = {"container": NAME, "command": list(command), "stdout": "true", "stderr": "true"}
    upgrade = {
        "Connection": "Upgrade",
        "Upgrade": "websocket",
        "Sec-WebSocket-Version": "13",
        "Sec-WebSocket-Key": base64.b64encode(os.urandom(16)).decode(),
        "Sec-WebSocket-Protocol": "v4.channel.k8s.io",
    }
    path, lifetime = f"{PODS}/{agent_pod}/exec", 4 * api.answer_seconds
    with api.stream("GET", path, query=query, headers=upgrade, lifetime=lifetime) as response:
        for message in _messages(response, agent_pod):
            if message[:1] == _EXIT and message[1:]:
                break
            output.setdefault(message[:1], bytearray()).extend(message[1:])
        else:
            raise Refusal(f"the connection to agent {agent_pod} broke")
    end = msgspec.json.decode(message[1:], type=_ExitStatus)
    if end.status != "Success":
        stderr = output[_STDERR].decode(errors="replace").strip().rpartition("\n")[2].removeprefix("Error: ")
        raise Refusal(f"`{' '.join(command)}` failed in agent {agent_pod}: {one_line(stderr or end.message)}")
    return bytes(output[_STDOUT])


def _messages(response: ApiResponse, agent_pod: str) -> Iterator[bytes]:
    websocket = wsproto.connection.Connection(wsproto.ConnectionType.CLIENT)
    message, received = bytearray(), 0
    for chunk in response.iter_raw():
        if (received := received + len(chunk)) > MAX_OUTPUT_BYTES:
            raise Refusal(f"agent {agent_pod} printed more than {MAX_OUTPUT_BYTES >> 20} MiB")
        websocket.receive_data(chunk)
        for event in websocket.events():
            if isinstance(event, wsproto.events.CloseConnection):
                return
            if isinstance(event, wsproto.events.BytesMessage):
                message += event.data
                if event.message_finished:
                    yield bytes(message)
                    message.clear()
