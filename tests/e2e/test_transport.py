"""podpatch's API client against the real API server, with kubectl as the reference."""

import json

import pytest

from podpatch.cluster.transport.api import NODES, connect
from podpatch.cluster.transport.errors import NoCluster

WHO_AM_I = "/apis/authentication.k8s.io/v1/selfsubjectreviews"


def test_a_kubeconfig_makes_podpatch_the_same_user_as_kubectl(control_plane, tmp_path):
    config = json.loads(control_plane.kubeconfig.read_text())
    issued = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential"}
    issued["status"] = config["users"][0]["user"]
    plugin = {"apiVersion": issued["apiVersion"], "command": "echo", "args": [json.dumps(issued)]}
    config["users"][0]["user"] = {
        "exec": plugin | {"interactiveMode": "Never"},
        "as": "zoë",
        "as-uid": "42",
        "as-groups": ["a", "b"],
        "as-user-extra": {"example.org/scope": ["x", "y"]},
    }
    path = tmp_path / "kubeconfig"
    path.write_text(json.dumps(config))
    by_kubectl = json.loads(control_plane.kubectl("auth", "whoami", f"--kubeconfig={path}", "-o", "json").stdout)
    with connect(path) as api:
        user = api.create(WHO_AM_I, {})["status"]["userInfo"]
    assert user == by_kubectl["status"]["userInfo"]
    assert (user["username"], user["uid"], user["extra"]) == ("zoë", "42", {"example.org/scope": ["x", "y"]})


def test_requests_to_a_hung_api_server_end_and_the_client_recovers(control_plane):
    with connect(control_plane.kubeconfig) as api:
        api.get(NODES)
        with control_plane.api_server_hung():
            api.answer_seconds = 0.5
            # The first is sent on an open connection. The others hang in the TLS handshake.
            for request in (lambda: next(api.watch(NODES)), lambda: api.get(NODES), lambda: api.create(WHO_AM_I, {})):
                with pytest.raises(NoCluster, match="did not answer in time"):
                    request()
        assert api.get(NODES, timeout=60)["items"] == []
