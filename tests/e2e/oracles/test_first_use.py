"""The commands of the README and the install page that need more than podpatch. tests/docs runs the others."""

import os
import shlex
import sys
from pathlib import Path

from tests.docs.manual import command_that_starts
from tests.e2e.harness.shell import REPOSITORY, run
from tests.e2e.oracles.test_packaging import clone  # noqa: F401


def in_a_shell(line, folder, **environment):
    path = f"{Path(sys.base_prefix, 'bin')}:{os.environ['PATH']}"
    return run("env", f"PATH={path}", *map("=".join, environment.items()), "bash", "-c", line, cwd=folder, timeout=900)


def test_make_demo_and_make_test_work_in_a_fresh_clone(clone):  # noqa: F811
    assert "--iptables-min-sync-period=2s" in in_a_shell(command_that_starts("README.md", "make demo"), clone).stdout
    # One file shows that the tests can run there. CI runs them all anyway.
    line = command_that_starts("README.md", "make test")
    assert " passed" in in_a_shell(line, clone, MAKEFLAGS="ARGS=tests/docs/test_links.py").stdout


def test_the_readmes_line_installs_the_command(clone, tmp_path):  # noqa: F811
    line = command_that_starts("README.md", "python3 -m venv").replace("~", str(tmp_path))
    printed = in_a_shell(f"{line} && podpatch schema && command -v podpatch", clone).stdout
    assert printed.endswith(f"{tmp_path}/.podpatch/bin/podpatch\n")


def test_the_install_pages_helm_line_renders_the_example(tools):
    line = command_that_starts("docs/install.md", "helm install").replace("REGISTRY", "registry.invalid")
    rendered = run(tools.path("helm"), "template", *shlex.split(line)[2:], cwd=REPOSITORY).stdout
    assert "iptables-min-sync-period: 2s" in rendered
