import pytest

from podpatch.core.fleet.daemonset import gitops_tool


@pytest.mark.parametrize(
    "metadata",
    [
        {"annotations": {"configsync.gke.io/resource-id": "apps_daemonset_podpatch_podpatch"}},
        {"labels": {"configsync.gke.io/declared-version": "v1"}},
        {"managedFields": [{"manager": "configsync.gke.io"}]},
    ],
)
def test_config_sync_is_recognised(metadata):
    assert gitops_tool({"metadata": metadata}) == "Config Sync"
