"""kube-controller-manager."""

from podpatch.programs.profile import Profile

PROFILE = Profile(program="kube-controller-manager")
