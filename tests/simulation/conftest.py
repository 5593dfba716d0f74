import pytest
import structlog

from tests.simulation.fleet import Fleet


@pytest.fixture
def fleet(tmp_path, monkeypatch, request):
    fleet = Fleet(tmp_path, monkeypatch, getattr(request, "param", 0))

    def with_time_and_node(logger, method, event):
        machine = getattr(fleet.scheduler.process, "machine", None)
        assert not event.get("exc_info"), event  # an agent's threads outlive any error, so a bug shows only here
        return f"{fleet.now - 1000:7.1f} {machine and machine.name} {event}"

    structlog.configure(processors=[with_time_and_node])
    yield fleet
    fleet.close()
