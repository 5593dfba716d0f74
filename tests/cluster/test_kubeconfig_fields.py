"""Every kubeconfig field that changes where, how or as whom we connect is honoured or refused by name."""

import base64
import json
import os
import pty
import shutil
import subprocess
import sys

import pytest

from podpatch.cluster.transport.api import NODES, connect
from podpatch.errors import Refusal
from tests.cluster.fake_api import FakeApi

V1 = "client.authentication.k8s.io/v1"


@pytest.fixture
def fake(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with FakeApi() as fake:
        fake.token = None
        yield fake


def plugin(folder, script="", **settings):
    """Records what it is told in the file `told`."""
    script = f"""echo "$KUBERNETES_EXEC_INFO" > "$0"; {script} echo '{{"status": {{"token": "issued"}}}}'"""
    return {"exec": {"apiVersion": V1, "command": "sh", "args": ["-c", script, str(folder / "told")], **settings}}


def test_every_impersonation_field_becomes_a_header(fake, tmp_path):
    user = {"as": "zoë", "as-uid": "42", "as-groups": ["a", "b"], "as-user-extra": {"example.org/scope": ["x", "y"]}}
    connect(fake.kubeconfig(tmp_path, user)).get(NODES)
    sent = [(name, value.encode("latin-1").decode()) for name, value in fake.requests[0].headers.items()]
    assert [it for it in sent if it[0].startswith("Impersonate")] == [
        ("Impersonate-User", "zoë"),
        ("Impersonate-Uid", "42"),
        ("Impersonate-Group", "a"),
        ("Impersonate-Group", "b"),
        ("Impersonate-Extra-example.org%2Fscope", "x"),
        ("Impersonate-Extra-example.org%2Fscope", "y"),
    ]


def test_a_plugin_is_told_the_cluster_with_its_own_config(fake, tmp_path):
    extensions = [{"name": "other", "extension": 1}, {"name": "client.authentication.k8s.io/exec", "extension": [2]}]
    cluster = {"tls-server-name": "api", "disable-compression": True, "insecure-skip-tls-verify": True}
    user = plugin(tmp_path, provideClusterInfo=True, env=None)
    connect(fake.kubeconfig(tmp_path, user, cluster | {"extensions": extensions})).get(NODES)
    assert json.loads((tmp_path / "told").read_text()) == {
        "apiVersion": V1,
        "kind": "ExecCredential",
        "spec": {"interactive": False, "cluster": {"server": fake.url, **cluster, "config": [2]}},
    }
    assert fake.requests[0].headers["Accept-Encoding"] == "identity"


@pytest.mark.parametrize(("mode", "interactive"), [("Always", True), ("IfAvailable", True), ("Never", False)])
def test_a_plugin_gets_the_terminal_that_its_interactive_mode_allows(fake, tmp_path, mode, interactive):
    user = plugin(tmp_path, 'read -r typed; echo "$typed" > "$0.typed";', interactiveMode=mode)
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"123456\n")
    command = [sys.executable, "-m", "podpatch", "doctor", "--kubeconfig", fake.kubeconfig(tmp_path, user)]
    subprocess.run(command, stdin=terminal, capture_output=True, timeout=60)
    os.close(keyboard)
    os.close(terminal)
    assert json.loads((tmp_path / "told").read_text())["spec"] == {"interactive": interactive}
    assert (tmp_path / "told.typed").read_text() == "123456" * interactive + "\n"


@pytest.mark.parametrize(
    ("user", "header"),
    [
        ({"username": "a", "password": "b"}, "Basic YTpi"),
        ({"username": "a"}, "Basic YTo="),
        ({"username": "a", "password": "b", "exec": {"apiVersion": V1, "command": "false"}}, "Basic YTpi"),
        ({"token": "t", "exec": {"apiVersion": V1, "command": "false"}}, "Bearer t"),
    ],
)
def test_static_credentials_come_before_a_plugin(fake, tmp_path, user, header):
    connect(fake.kubeconfig(tmp_path, user)).get(NODES)
    assert fake.requests[0].headers["Authorization"] == header


@pytest.mark.parametrize(
    ("user", "cluster", "words"),
    [
        ({"as-uid": "42"}, {}, "as-uid, as-groups and as-user-extra need `as`"),
        ({"as-user-extra": {"a": ["b"]}}, {}, "as-uid, as-groups and as-user-extra need `as`"),
        ({"as": "a", "as-groups": "admins"}, {}, "as-groups"),
        ({"auth-provider": {"name": "oidc", "config": {"id-token": "hush"}}}, {}, "auth-provider is not supported"),
        ({"exec": {"apiVersion": V1, "command": "true", "interactiveMode": "Always"}}, {}, "interactiveMode: Always"),
        ({"exec": {"apiVersion": V1, "command": "true", "interactiveMode": "Often"}}, {}, "exec.interactiveMode"),
        ({"exec": {"command": "true"}}, {}, "apiVersion"),
        ({"client-certificate-data": "aHVzaA=="}, {}, "client-certificate and client-key are not"),
        ({"token": "hush\nhush"}, {}, "a character that HTTP does not allow"),
        ({"token": "hush\u2026"}, {}, "a character that HTTP does not allow"),
        (None, {"proxy-url": "socks5://me:hush@127.0.0.1:1"}, "proxy-url must be http:// or https://"),
        (None, {"proxy-url": "http://me:hush@127.0.0.1:port"}, "server or proxy is not valid"),
        (None, {"certificate-authority": "a", "certificate-authority-data": "YQ=="}, "both certificate-authority and"),
        (None, {"certificate-authority-data": "aHVzaA=="}, "certificate-authority holds no PEM certificate"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(fake, tmp_path, user, cluster, words):
    with pytest.raises(Refusal) as refused:
        connect(fake.kubeconfig(tmp_path, user, cluster)).get(NODES)
    assert words in str(refused.value)
    assert "hush" not in str(refused.value)
    assert fake.requests == []


def test_proxy_url_is_used_with_its_login_and_the_server_keeps_its_path(fake, tmp_path):
    cluster = {"server": "http://api.invalid/api/", "proxy-url": fake.url.replace("//", "//me:p%40ss@")}
    connect(fake.kubeconfig(tmp_path, cluster=cluster)).get("/v1/nodes")
    assert fake.requests[0].headers["Host"] == "api.invalid"
    assert fake.requests[0].headers["Proxy-Authorization"] == f"Basic {base64.b64encode(b'me:p@ss').decode()}"


@pytest.mark.parametrize(
    ("host", "no_proxy", "proxied"),
    [
        ("api.invalid", "", True),
        ("api.invalid", "pi.invalid, 10.0.0.0/8,api.invalid:8443", True),
        ("api.invalid", "a, .invalid", False),
        ("api.invalid:6443", "API.invalid:6443", False),
        ("api.invalid", "*", False),
        ("192.0.2.1", "192.0.2.0/24", False),
        ("[2001:db8::1]", "2001:db8::/32", False),
        ("127.0.0.2", "", False),
    ],
)
def test_the_proxy_variables_are_read_as_kubectl_reads_them(fake, tmp_path, monkeypatch, host, no_proxy, proxied):
    monkeypatch.setenv("https_proxy", fake.url)
    monkeypatch.setenv("NO_PROXY", no_proxy)
    api = connect(fake.kubeconfig(tmp_path, cluster={"server": f"https://{host}"}))  # sends nothing
    assert bool(api._pool.proxy) == proxied


def test_as_in_kubectl_the_last_of_a_repeated_key_and_only_the_first_document_count(fake, tmp_path):
    path = fake.kubeconfig(tmp_path, {"token": "old"})
    path.write_text(path.read_text().replace('"old"', "old, token: new") + "\n---\ncurrent-context: other\n")
    connect(path).get(NODES)
    assert fake.requests[0].headers["Authorization"] == "Bearer new"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_kubeconfig_saved_on_windows_is_read(fake, tmp_path, encoding):
    path = fake.kubeconfig(tmp_path)
    path.write_text(path.read_text(), encoding=encoding, newline="\r\n")
    assert connect(path).get(NODES)["items"] == []


@pytest.mark.parametrize(
    ("expiry", "runs"), [('"2001-01-01T00:00:00Z"', 2), ('"2999-01-01T00:00:00+01:00"', 1), ("null", 1)]
)
def test_a_plugin_runs_again_once_its_token_has_expired(fake, tmp_path, expiry, runs):
    script = f"""echo >> "$0"; echo '{{"status": {{"token": "issued", "expirationTimestamp": {expiry}}}}}'"""
    user = {"exec": {"apiVersion": V1, "command": "sh", "args": ["-c", script, str(tmp_path / "runs")]}}
    api = connect(fake.kubeconfig(tmp_path, user))
    api.get(NODES)
    api.get(NODES)
    assert len((tmp_path / "runs").read_text()) == runs


ALLOWLIST = "credentialPluginPolicy: Allowlist\ncredentialPluginAllowlist: "
DENY_ALL = "credentialPluginPolicy: DenyAll"


@pytest.fixture
def kuberc(tmp_path, monkeypatch):
    monkeypatch.delenv("KUBERC")
    monkeypatch.delenv("KUBECTL_KUBERC", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".kube").mkdir()
    return tmp_path / ".kube" / "kuberc"


@pytest.mark.parametrize(
    ("text", "variables"),
    [
        ("", {}),
        ("aliases: [{name: g, command: get}]", {}),
        ("credentialPluginPolicy: AllowAll", {}),
        (ALLOWLIST + "[{name: other}, {name: sh}]", {}),
        (ALLOWLIST + f"[{{command: {shutil.which('sh')}}}]", {}),
        (DENY_ALL, {"KUBERC": "off"}),
        (DENY_ALL, {"KUBERC": os.devnull}),
        (DENY_ALL, {"KUBECTL_KUBERC": "false"}),
    ],
)
def test_a_plugin_that_kuberc_allows_runs(fake, tmp_path, kuberc, monkeypatch, text, variables):
    kuberc.write_text(text)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    connect(fake.kubeconfig(tmp_path, plugin(tmp_path))).get(NODES)
    assert fake.requests[0].headers["Authorization"] == "Bearer issued"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (DENY_ALL, "credentialPluginPolicy DenyAll forbids the kubeconfig's credential plugin sh"),
        (f"\ufeff---\r\n{DENY_ALL}\r\n", "DenyAll forbids"),
        (ALLOWLIST + "[{command: /elsewhere/sh}, {}]", "Allowlist forbids"),
        (ALLOWLIST + "[]", "Allowlist forbids"),
        ("credentialPluginAllowlist: [{name: other}]", "is not Allowlist"),
        ("credentialPluginPolicy: denyall", "credentialPluginPolicy"),
        ("kind: Preference\n\xa0" + DENY_ALL, "U+00A0"),
        ("a: [", "not valid YAML"),
    ],
)
def test_a_plugin_that_kuberc_may_forbid_does_not_run(fake, tmp_path, kuberc, text, words):
    kuberc.write_text(text)
    with pytest.raises(Refusal) as refused:
        connect(fake.kubeconfig(tmp_path, plugin(tmp_path))).get(NODES)
    assert refused.value.file == str(kuberc)
    assert words in str(refused.value)
    assert (fake.requests, (tmp_path / "told").exists()) == ([], False)
    connect(fake.kubeconfig(tmp_path, {"token": "needs no plugin"})).get(NODES)


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("apiVersion:\xa0v1\nkind: Config\n", 1),
        ("users:\n- name: a\n  user:\n\xa0\xa0\xa0\xa0token: hush\n", 4),  # valid YAML, with a user that has no token
        ("users:\n- name: a\n  user:\n    token:\xa0hush\n", 4),
    ],
)
def test_a_no_break_space_is_named_as_it_is_in_a_patch(tmp_path, text, line):
    (tmp_path / "config").write_text(text)
    with pytest.raises(Refusal, match=rf"config:{line}: this line has U\+00A0, which only looks like a space"):
        connect(tmp_path / "config")


def test_a_no_break_space_in_a_block_of_text_is_left_alone(fake, tmp_path):
    path = fake.kubeconfig(tmp_path)
    lines = [f"{key}: {json.dumps(value)}" for key, value in json.loads(path.read_text()).items()]
    path.write_text("\n".join([*lines, "note: |", "  \xa0copied"]))
    assert connect(path).get(NODES)["items"] == []
