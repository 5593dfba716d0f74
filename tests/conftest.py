import pytest
import structlog


@pytest.fixture(autouse=True)
def _default_logging():
    """A command that runs in the test's own process configures logging for all that follow."""
    yield
    structlog.reset_defaults()


@pytest.fixture(autouse=True)
def _no_kuberc_of_the_machine(monkeypatch):
    monkeypatch.setenv("KUBERC", "off")


@pytest.fixture(autouse=True)
def _no_pause_between_tries(monkeypatch):
    monkeypatch.setattr("podpatch.cluster.transport.api.RETRY_SECONDS", 0.001)
