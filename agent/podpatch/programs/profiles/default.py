"""Any other program: its flags are not validated, and the pod's own probes are its check."""

from podpatch.programs.profile import Profile

PROFILE = Profile(program="")
