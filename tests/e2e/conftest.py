"""Fixtures for tests that run real programs. One control plane serves them all; each boots its own nodes."""

import os
import re

import pytest

from tests.e2e.harness.cluster import running_cluster
from tests.e2e.harness.tools import CACHE, CannotRun, Tools


@pytest.fixture(scope="session")
def tools():
    """`tools.path("kubectl")` is that program, installed if need be."""
    return Tools()


@pytest.fixture(autouse=True)
def _no_cluster_of_the_machine(monkeypatch):
    monkeypatch.setenv("KUBECONFIG", os.devnull)
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)


@pytest.fixture(scope="session")
def _session_cluster(request, tools):
    boots_nodes = any("cluster" in test.fixturenames for test in request.session.items)
    with running_cluster(tools, with_images=boots_nodes) as cluster:
        yield cluster


@pytest.fixture
def control_plane(_session_cluster, _no_cluster_of_the_machine, monkeypatch):
    """An empty Cluster, for tests that boot no node. The test runs on its network, with KUBECONFIG and PATH set."""
    for name, value in _session_cluster.environment.items():
        monkeypatch.setenv(name, value)
    with _session_cluster.network():
        yield _session_cluster
    _session_cluster.reset()


@pytest.fixture
def cluster(control_plane):
    """The same, with images built for `add_node` and `add_nodes`."""
    return control_plane


@pytest.fixture
def node(cluster):
    """A Ready node whose stock kube-proxy has synced."""
    return cluster.add_node()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if call.excinfo and call.excinfo.errisinstance(CannotRun):
        pytest.exit(str(call.excinfo.value), returncode=1)
    if report.failed and call.when != "teardown" and (cluster := item.funcargs.get("control_plane")):
        keep_in = CACHE / "failures" / re.sub(r"\W", "_", item.name)[:100]
        report.sections += cluster.log_tail(keep_in).items()
    return report
