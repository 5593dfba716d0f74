"""etcd, on its own or under kops's etcd-manager."""

from podpatch.programs.profile import Profile

PROFILE = Profile(program="etcd", supervisors=("etcd-manager",), one_node_at_a_time=True)
