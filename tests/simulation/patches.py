"""The patches of the simulations. Each sets another log level, by which a manifest shows which one it has."""

import re

from podpatch.patch.source import Source
from tests.runtime.kubelet import NEVER_SYNCS

PROVIDERS = "provider's"  # the name of the unpatched pod
NAMES = {2: PROVIDERS, 3: "A", 4: "B", 5: "C", 6: "crash", 7: "hang", 8: "D"}


def patch(level, flags="", more=""):
    text = f"apiVersion: podpatch/v1\npod: kube-proxy\nflags: {{v: {level}, {flags}}}\n{more}\n"
    return (Source("proxy.yaml", text),)


def name_in(text):
    return NAMES[int(re.search(r"--v=(\d)", text)[1])]


A, C = patch(3), patch(5)
B = patch(4)  # it passes its checks, but the operator finds it wrong
CRASH = patch(6, "kubeconfig: /crash")
HANG = patch(7, f"master: '{NEVER_SYNCS.partition('=')[2]}'")  # it runs, and never works
