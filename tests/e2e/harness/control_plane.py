"""etcd, the API server, the controller manager and the scheduler, on a host that is also the cluster's switch."""

import http.client
import json
import secrets
import ssl
import time
from base64 import b64decode, b64encode
from contextlib import closing, contextmanager

from tests.e2e.harness.host import Host
from tests.e2e.harness.shell import eventually, run

NETWORK = "10.77.0"  # the node at NETWORK.N has its pods in 10.78.N.0/24
ADDRESS = f"{NETWORK}.254"
SERVER = f"https://{ADDRESS}:6443"
USERS = ("admin", "kubelet", "kube-proxy", "controllers")
NAMESPACES = {"default", "kube-node-lease", "kube-public", "kube-system"}
AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [{"level": "Metadata", "userGroups": ["system:serviceaccounts"]}],
}


class ApiError(OSError):
    def __init__(self, status, text):
        super().__init__(f"HTTP {status}: {text}")
        self.status = status


class ControlPlane(Host):
    def __init__(self, tools):
        super().__init__("control")
        self._tools = tools
        self.tokens = {user: secrets.token_hex(16) for user in USERS}
        self.ca_file = self.folder / "ca.crt"
        self.audit_log = self.folder / "audit.jsonl"
        self._servers = []
        self._audit_start = 0

    def boot(self):
        self._write_credentials()
        self.power_on(f"""
            mount -t tmpfs tmpfs /run
            ip link add lan address 02:00:00:00:00:fe type bridge
            ip address add {ADDRESS}/24 dev lan
            ip link set lan up
            echo 1 > /proc/sys/net/ipv4/ip_forward""")
        self._etcd_server = self.start("etcd", self._tools.path("etcd"), "--data-dir=/run/etcd")
        self.start_api_server()
        for kind, name in (("serviceaccounts", "default"), ("configmaps", "kube-root-ca.crt")):
            path = f"/api/v1/{kind}?fieldSelector=metadata.name={name}"
            eventually(lambda path=path: len(self.request("GET", path)["items"]) == len(NAMESPACES), path)
        self._first_keys = self._keys()

    def start_api_server(self):
        """With its two clients, which would otherwise take half a minute to notice that it is back."""
        api_server = self.start(
            "kube-apiserver",
            self._tools.path("kube-apiserver"),
            *("--etcd-servers=http://127.0.0.1:2379", f"--advertise-address={ADDRESS}", "--allow-privileged"),
            *(f"--tls-cert-file={self.folder}/api.crt", f"--tls-private-key-file={self.folder}/api.key"),
            *(f"--token-auth-file={self.folder}/tokens.csv", "--authorization-mode=RBAC"),
            *("--service-cluster-ip-range=10.96.0.0/24", "--kubelet-preferred-address-types=InternalIP"),
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={self.folder}/accounts.key",
            f"--service-account-signing-key-file={self.folder}/accounts.key",
            *(f"--audit-policy-file={self.folder}/audit-policy.json", f"--audit-log-path={self.audit_log}"),
        )
        eventually(lambda: api_server.check() and self.request("GET", "/readyz"), "the API server", timeout=180)
        client = [f"--kubeconfig={self.folder}/controllers.kubeconfig", "--leader-elect=false", "--secure-port=0"]
        controllers = self.start(
            "kube-controller-manager",
            self._tools.path("kube-controller-manager"),
            *(*client, "--kube-api-qps=200", "--kube-api-burst=400", "--node-monitor-period=1s"),
            *(f"--root-ca-file={self.ca_file}", f"--service-account-private-key-file={self.folder}/accounts.key"),
            f"--flex-volume-plugin-dir={self.folder}/plugins",
        )
        scheduler = self.start("kube-scheduler", self._tools.path("kube-scheduler"), *client)
        self._servers = [api_server, controllers, scheduler]

    def stop_api_server(self):
        while self._servers:
            self._servers.pop().kill()

    @contextmanager
    def api_server_hung(self):
        """SIGSTOP, then SIGCONT. Connections are accepted meanwhile, but nothing is answered."""
        with self._servers[0].suspended():
            yield

    def stop_controllers(self):
        """Leaves the API server alone with its objects, as simulated nodes need."""
        for client in self._servers[1:]:
            client.kill()

    def reset(self):
        """Deletes every object made since the boot. In etcd itself, where no finalizer or grace period delays it."""
        for daemon in self._daemons:
            if daemon not in (self._etcd_server, *self._servers):
                daemon.kill()
        if self._is_serving():
            self._free_node_ports()
        for attempt in range(10):  # A controller may make a pod before it sees that the pod's owner is gone.
            keys = sorted(key for key in self._keys() - self._first_keys if not _renews_itself(key))
            for start in range(0, len(keys), 100):
                self._etcd("txn", success=[{"request_delete_range": {"key": it}} for it in keys[start : start + 100]])
            if not keys:
                break
            time.sleep(0.2 * (attempt + 1))
        if not self._is_serving():
            self.stop_api_server()
            self.start_api_server()
        self._audit_start = self.audit_log.stat().st_size

    def _is_serving(self):
        return self._servers and all(server.running for server in self._servers)

    def _free_node_ports(self):
        """A Service that is deleted in etcd leaves its port allocated."""
        for service in self.request("GET", "/api/v1/services")["items"]:
            if service["spec"]["type"] == "NodePort":
                self.request("DELETE", "/api/v1/namespaces/{namespace}/services/{name}".format(**service["metadata"]))

    def audit(self):
        """The audit events of service accounts' requests since the reset. A watch has one at its start and its end."""
        lines = self.audit_log.read_bytes()[self._audit_start :].split(b"\n")[:-1]
        return [json.loads(line) for line in lines]

    def request(self, method, path, body=None, *, token="", content_type="application/json"):
        """Parsed JSON, or text. An ApiError for a status of 400 and up."""
        with closing(http.client.HTTPSConnection(ADDRESS, 6443, context=self._tls, timeout=60)) as connection:
            with self.network():
                connection.connect()
            headers = {"Authorization": f"Bearer {token or self.tokens['admin']}", "Content-Type": content_type}
            connection.request(method, path, None if body is None else json.dumps(body), headers)
            response = connection.getresponse()
            text = response.read().decode()
        if response.status >= 400:
            raise ApiError(response.status, text)
        return json.loads(text) if response.getheader("Content-Type") == "application/json" else text

    def kubeconfig_text(self, token):
        cluster = {"server": SERVER, "certificate-authority-data": b64encode(self.ca_file.read_bytes()).decode()}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "e2e", "cluster": cluster}],
            "users": [{"name": "e2e", "user": {"token": token}}],
            "contexts": [{"name": "e2e", "context": {"cluster": "e2e", "user": "e2e"}}],
            "current-context": "e2e",
        }
        return json.dumps(config, indent=2)

    def _write_credentials(self):
        request = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256"
        script = f"""
            {request} -keyout ca.key -out ca.crt -subj /CN=e2e -addext keyUsage=keyCertSign
            {request} -keyout api.key -out api.crt -subj /CN=api -CA ca.crt -CAkey ca.key \\
              -addext subjectAltName=IP:{ADDRESS},IP:10.96.0.1 -addext basicConstraints=CA:FALSE
            openssl ecparam -genkey -noout -name prime256v1 -out accounts.key"""
        run("sh", "-ec", script, cwd=self.folder)
        self._tls = ssl.create_default_context(cafile=self.ca_file)
        rows = [f"{token},{user},{user},system:masters\n" for user, token in self.tokens.items()]
        (self.folder / "tokens.csv").write_text("".join(rows))
        (self.folder / "audit-policy.json").write_text(json.dumps(AUDIT_POLICY))
        for user, token in self.tokens.items():
            (self.folder / f"{user}.kubeconfig").touch(mode=0o600)
            (self.folder / f"{user}.kubeconfig").write_text(self.kubeconfig_text(token))

    def _keys(self):
        first, last = (b64encode(key).decode() for key in (b"/registry/", b"/registry0"))
        return {entry["key"] for entry in self._etcd("range", key=first, range_end=last, keys_only=True)["kvs"]}

    def _etcd(self, method, **body):
        with closing(http.client.HTTPConnection("127.0.0.1", 2379, timeout=60)) as connection, self.network():
            connection.request("POST", f"/v3/kv/{method}", json.dumps(body))
            response = connection.getresponse()
            assert response.status == 200, response.read()
            return json.load(response)


def _renews_itself(key):
    """Objects of the control plane's own, which may come later than its boot."""
    name = b64decode(key).decode()
    return name.startswith(("/registry/masterleases/", "/registry/leases/kube-system/apiserver-")) or name.endswith(
        ("/default/kubernetes", "/10.96.0.1", "/kube-apiserver-legacy-service-account-token-tracking")
    )
