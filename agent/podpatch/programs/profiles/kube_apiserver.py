"""kube-apiserver."""

from collections.abc import Iterator

from podpatch.programs.command.words import PROBES
from podpatch.programs.control_plane import SERVER_RISKS, SERVER_RULES, http_probes, unreachable_probes
from podpatch.programs.profile import FlagFinding, FlagSet, Profile, Risk
from podpatch.programs.rules import changed, excludes, gains, loses, removed, required, turned_off, turned_on
from podpatch.programs.values import parse_boolean, parse_cidr
from podpatch.programs.variables import references

_SECURITY_PLUGINS = "NodeRestriction|PodSecurity|ServiceAccount|NamespaceLifecycle|Certificate.*|Validating.*"


def _list_flags(given: FlagSet) -> Iterator[FlagFinding]:
    names = "enable-admission-plugins", "disable-admission-plugins"
    for plugin in sorted(set(given.items(names[0])) & set(given.items(names[1]))):
        yield FlagFinding(names, f"the admission plugin {plugin} is both enabled and disabled", "Keep one of the two.")
    if len(modes := given.items("authorization-mode")) > len(set(modes)):
        yield given.invalid("authorization-mode", "Name each mode once.")
    ranges = given.items("service-cluster-ip-range")
    families = [(address := parse_cidr(item)) and address.version for item in ranges if not references(item)]
    if None in families or len(families) > len(set(families)):
        yield given.invalid("service-cluster-ip-range", "It takes one IPv4 range, one IPv6 range, or one of each.")


def _anonymous_probes(before: FlagSet, after: FlagSet) -> Iterator[FlagFinding]:
    # With no manifest, the probes are taken to be kubeadm's, unless the patch changes them.
    assumed = not after.complete and not any(name in after.container for name in PROBES)
    anonymous = assumed or any(not probe.has_headers for probe in http_probes(after.container))
    if anonymous and parse_boolean(after.value("anonymous-auth")) is False:
        cause = "with anonymous-auth=false, probes that have no credentials, such as kubeadm's, get 401"
        fix = "The node would roll back. Use 'authentication-config' to limit anonymous requests to the health paths."
        yield FlagFinding(("anonymous-auth",), cause, fix, error=False)


PROFILE = Profile(
    program="kube-apiserver",
    one_node_at_a_time=True,
    one_way_flags={
        "encryption-provider-config": "Without it, the API server cannot read the Secrets that are already encrypted.",
    },
    rules=(
        *SERVER_RULES,
        _list_flags,
        excludes("authorization-config", "authorization-mode|authorization-webhook-.*"),
        excludes("authentication-config", "oidc-.*"),
        excludes("admission-control", "(en|dis)able-admission-plugins"),
        required("etcd-servers"),
        required("service-account-issuer"),
        required("service-account-key-file", unless="service-account-signing-endpoint"),
        required("service-account-signing-key-file", unless="service-account-signing-endpoint"),
        required("oidc-client-id", when="oidc-issuer-url"),
        required("oidc-issuer-url", when="oidc-client-id"),
    ),
    risk_rules=(unreachable_probes, _anonymous_probes),
    risks=(
        *SERVER_RISKS,
        Risk("anonymous-auth", turned_on, "Requests with no credentials are let in.", "true", "authentication-config"),
        Risk("authorization-mode", gains("AlwaysAllow"), "Every user may then do anything."),
        Risk("authorization-mode", removed, "Every user may then do anything.", unless="authorization-config"),
        Risk("authorization-mode", loses("Node|RBAC"), "Clients lose the rights it gave.", "", "authorization-config"),
        Risk("client-ca-file", removed, "Kubelets, controllers and admins with client certificates are locked out."),
        Risk("token-auth-file", gains(), "Static tokens never expire, and only a restart revokes one."),
        Risk("service-account-lookup", turned_off, "Tokens that were deleted then stay valid.", "true"),
        Risk("kubelet-certificate-authority", removed, "The kubelets' certificates are then not verified."),
        Risk("enable-admission-plugins", loses(_SECURITY_PLUGINS), "To add a plugin to the list, use 'flagItems'."),
        Risk("disable-admission-plugins", gains(_SECURITY_PLUGINS), "What it guards against is then allowed."),
        Risk("audit-policy-file", removed, "Nothing is audited without a policy."),
        Risk("etcd-prefix", changed, "Objects stay under the old prefix, so the cluster looks empty.", "/registry"),
        Risk(
            "service-account-issuer", loses(), "Pods' tokens from that issuer stop working. List the new, then the old."
        ),
        Risk("service-account-key-file", loses(), "Tokens that only that key verifies stop working."),
        Risk("service-cluster-ip-range", loses(), "Existing Services keep addresses in the old range.", "10.0.0.0/24"),
    ),
    kubeadm_flags={
        "authorization-mode": "Node,RBAC",
        "client-ca-file": "/etc/kubernetes/pki/ca.crt",
        "enable-admission-plugins": "NodeRestriction",
        "service-account-issuer": "https://kubernetes.default.svc.cluster.local",
        "service-cluster-ip-range": "10.96.0.0/12",
    },
)
