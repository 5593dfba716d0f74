"""Runs tests on the one cluster at the same time, each in a thread and on nodes of its own. They mostly wait.

A test may be marked `side_by_side` if it takes no fixture but `cluster` and `node`, installs no DaemonSet, leaves the
API server running, and expects nothing of its nodes' names or of what else is in the cluster.

The first such test that pytest comes to runs them all, and so is shown with the time of all. Each then reports its own
result and its own nodes' logs. With --pdb they run one by one like any other test.
"""

import inspect
from concurrent.futures import Future, ThreadPoolExecutor

import pytest

AT_ONCE = 4  # Two cores keep up with this many nodes.
RESULT = pytest.StashKey[Future]()


def is_side_by_side(test):
    return bool(test.get_closest_marker("side_by_side")) and not test.config.getoption("usepdb")


def run_in_company(test, cluster, keep_logs):
    """Raises what the test raised. `keep_logs(test, cluster)` is called for a failure while its nodes are still up."""
    __tracebackhide__ = True
    if RESULT not in test.stash:
        pool = ThreadPoolExecutor(AT_ONCE)
        try:
            for each in filter(is_side_by_side, test.session.items):
                each.stash[RESULT] = pool.submit(_run, each, cluster, keep_logs)
            pool.shutdown()
        finally:
            pool.shutdown(cancel_futures=True)  # After Ctrl-C, no further test begins.
    test.stash[RESULT].result()


def _run(test, whole_cluster, keep_logs):
    __tracebackhide__ = True
    with whole_cluster.with_own_nodes() as cluster:
        try:
            arguments = dict(test.callspec.params) if hasattr(test, "callspec") else {}
            fixtures = {"cluster": lambda: cluster, "node": cluster.add_node}
            for name in inspect.signature(test.function).parameters.keys() - arguments.keys():
                assert name in fixtures, f"a side_by_side test can't take the fixture '{name}'"
                arguments[name] = fixtures[name]()
            test.function(**arguments)
        except BaseException:
            keep_logs(test, cluster)
            raise
