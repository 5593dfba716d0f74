"""kube-apiserver."""

from collections.abc import Iterator, Mapping
from typing import Any

from podpatch.programs.command.words import PROBES
from podpatch.programs.control_plane import (
    RETIRED_SERVER_FLAGS,
    SERVER_RISKS,
    SERVER_RULES,
    http_probes,
    secure_listener,
    unreachable_probes,
)
from podpatch.programs.hints import same_name_hint
from podpatch.programs.profile import FlagFinding, FlagSet, Profile, Risk
from podpatch.programs.rules import (
    changed,
    companion,
    excludes,
    gains,
    loses,
    newly_set,
    removed,
    required,
    takes,
    turned_off,
    turned_on,
)
from podpatch.programs.validation import gates_of
from podpatch.programs.values import Flags, parse_boolean, parse_cidr
from podpatch.programs.variables import references

_SECURITY_PLUGINS = "NodeRestriction|PodSecurity|ServiceAccount|NamespaceLifecycle|Certificate.*|Validating.*"
# The groups that 'runtime-config' takes. "api" is for api/all and the like, and for the core group.
_API_GROUPS = (
    *("api", "v1", "apps", "autoscaling", "batch", "extensions", "policy"),
    *("admissionregistration.k8s.io", "apiextensions.k8s.io", "apiregistration.k8s.io", "authentication.k8s.io"),
    *("authorization.k8s.io", "certificates.k8s.io", "coordination.k8s.io", "discovery.k8s.io", "events.k8s.io"),
    *("flowcontrol.apiserver.k8s.io", "internal.apiserver.k8s.io", "networking.k8s.io", "node.k8s.io"),
    *("rbac.authorization.k8s.io", "resource.k8s.io", "scheduling.k8s.io", "storage.k8s.io", "storagemigration.k8s.io"),
)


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


def _api_groups(given: FlagSet) -> Iterator[FlagFinding]:
    for item in given.items("runtime-config"):
        group = item.partition("=")[0].partition("/")[0].strip()
        if group and group not in _API_GROUPS and not references(item):
            cause = f"podpatch knows no API group {group!r}, and kube-apiserver exits on one that it does not serve"
            yield FlagFinding(
                ("runtime-config",), cause, same_name_hint(group, _API_GROUPS) or "Remove it.", error=False
            )


def _gated_apis(given: FlagSet) -> Iterator[FlagFinding]:
    """Until it is stable, the gate starts a controller that waits for an API which is off by default."""
    gate = "MutatingAdmissionPolicy"
    version = {"ALPHA false": "v1alpha1", "BETA false": "v1beta1"}.get(given.table.gates.get(gate, ""))
    if not version or given.newer or not parse_boolean(gates_of(given).get(gate, "")):
        return
    api = f"admissionregistration.k8s.io/{version}"
    switches = (api, "api/all", "api/alpha" if "alpha" in version else "api/beta")
    if not any(item.strip().startswith(switches) for item in given.items("runtime-config")):
        cause = f"with feature gate {gate} and without its API, {given.title} never turns ready"
        fix = f"Add `runtime-config: {{{api}: true}}`."
        yield FlagFinding(("feature-gates", "runtime-config"), cause, fix, error=False, lacks=("runtime-config",))


def _audit_policy(file: Mapping[str, Any], flags: Flags) -> Iterator[FlagFinding]:
    version = file.get("apiVersion")
    if version not in (None, "audit.k8s.io/v1"):
        cause = f"has apiVersion {version!r}, in which kube-apiserver has no audit policy, so it exits"
        yield FlagFinding(("audit-policy-file",), cause, "Write 'apiVersion: audit.k8s.io/v1'.")


def _authentication_config(file: Mapping[str, Any], flags: Flags) -> Iterator[FlagFinding]:
    if file.get("anonymous") is not None and flags.get("anonymous-auth"):
        cause = "has 'anonymous', and kube-apiserver exits if it has the flag 'anonymous-auth' too"
        yield FlagFinding(("anonymous-auth",), cause, "Remove 'anonymous-auth', by setting it to null.")


def _anonymous_probes(before: FlagSet, after: FlagSet) -> Iterator[FlagFinding]:
    # With no manifest, the probes are taken to be kubeadm's, unless the patch changes them.
    assumed = not after.complete and not any(name in after.container for name in PROBES)
    anonymous = assumed or any(not probe.has_headers for probe in http_probes(after.container))
    if anonymous and parse_boolean(after.value("anonymous-auth")) is False:
        cause = "with anonymous-auth=false, probes that have no credentials, such as kubeadm's, get 401"
        fix = "The node would roll back. Use 'authentication-config' to limit anonymous requests to the health paths."
        if after.value("authentication-config"):
            fix = "Remove 'anonymous-auth', and limit anonymous requests under 'anonymous' in the configuration file."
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
        takes("oidc-issuer-url", lambda url: url.lower().startswith("https://"), "a URL that begins with https://"),
        _api_groups,
        companion("audit-log-path", ("audit-policy-file",), "nothing is logged"),
        companion("audit-webhook-config-file", ("audit-policy-file",), "nothing is sent"),
        companion("audit-policy-file", ("audit-log-path", "audit-webhook-config-file"), "events are written nowhere"),
        companion(
            "enable-admission-plugins",
            ("admission-control-config-file",),
            "kube-apiserver exits",
            holding="EventRateLimit|ImagePolicyWebhook",
            error=True,
        ),
        _gated_apis,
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
        Risk(
            "kubelet-certificate-authority",
            newly_set,
            "kubectl logs, exec and port-forward then fail unless that CA signed each kubelet's serving certificate, "
            "which kubeadm does not do by default. Set the kubelets' serverTLSBootstrap first.",
        ),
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
    file_rules={"audit-policy-file": _audit_policy, "authentication-config": _authentication_config},
    retired_flags=RETIRED_SERVER_FLAGS,
    node_address_flags=("advertise-address", "bind-address"),
    listeners=secure_listener(6443),
    kubeadm_flags={
        "authorization-mode": "Node,RBAC",
        "client-ca-file": "/etc/kubernetes/pki/ca.crt",
        "enable-admission-plugins": "NodeRestriction",
        "service-account-issuer": "https://kubernetes.default.svc.cluster.local",
        "service-cluster-ip-range": "10.96.0.0/12",
    },
)
