"""Fixtures for tests that run real programs. One control plane serves them all; each boots its own nodes."""

import os
import re

import pytest

from tests.e2e.harness.chosen import chosen_lines, names
from tests.e2e.harness.cluster import running_cluster
from tests.e2e.harness.side_by_side import is_side_by_side, run_in_company
from tests.e2e.harness.tools import CACHE, CannotRun, Tools

LOG_TAILS = pytest.StashKey[dict]()


def pytest_configure(config):
    config.addinivalue_line("markers", "chosen: chosen.txt names it")
    config.addinivalue_line("markers", "on_cluster: it needs the control plane")
    config.addinivalue_line("markers", "side_by_side: it runs at the same time as others; see harness/side_by_side.py")


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    lines = chosen_lines()
    for test in items:
        if any(names(line, test.nodeid) for line in lines):
            test.add_marker("chosen")
        if "control_plane" in test.fixturenames:
            test.add_marker("on_cluster")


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
def node(request, cluster):
    """A Ready node whose stock kube-proxy has synced. A side_by_side test boots its own in its thread."""
    return None if is_side_by_side(request.node) else cluster.add_node()


def pytest_pyfunc_call(pyfuncitem):
    __tracebackhide__ = True
    if not is_side_by_side(pyfuncitem):
        return None
    run_in_company(pyfuncitem, pyfuncitem.funcargs["cluster"], _keep_logs)
    return True


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if call.excinfo and call.excinfo.errisinstance(CannotRun):
        pytest.exit(str(call.excinfo.value), returncode=1)
    if report.failed and call.when != "teardown" and (cluster := item.funcargs.get("control_plane")):
        if LOG_TAILS not in item.stash:
            _keep_logs(item, cluster)
        report.sections += item.stash[LOG_TAILS].items()
    return report


def _keep_logs(test, cluster):
    test.stash[LOG_TAILS] = cluster.log_tail(CACHE / "failures" / re.sub(r"\W", "_", test.name)[:100])
