"""kube-scheduler."""

from podpatch.programs.profile import Profile

PROFILE = Profile(program="kube-scheduler")
