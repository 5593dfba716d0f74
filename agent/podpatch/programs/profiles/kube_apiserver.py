"""kube-apiserver."""

from podpatch.programs.profile import Profile

PROFILE = Profile(
    program="kube-apiserver",
    one_node_at_a_time=True,
    one_way_flags={
        "encryption-provider-config": "Without it, the API server cannot read the Secrets that are already encrypted.",
    },
)
