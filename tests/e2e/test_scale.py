"""What a staged rollout costs the API server at 5,000 nodes. It is a simulation, but too slow for the quick tests."""

from tests.core.rollout.simulation import Fleet

from podpatch.core.report import Outcome, State


def roll_out(size):
    def labels(index):
        return {"pool": "a" if index % 100 == 0 else "b" if index % 10 == 0 else "c"}

    fleet = Fleet(size, lambda started: Outcome.PASSED, "--stage=pool=a", "--stage=pool=b", soak=10, labels=labels)
    assert fleet.run().states == {State.PATCHED: size}
    return fleet


def test_writes_grow_no_faster_than_the_nodes_and_the_lease_stays_small():
    small, large = roll_out(500), roll_out(5000)
    assert large.requests["lease write"] <= small.requests["lease write"] + 4 < 40
    assert large.requests["node write"] <= 3 * 5000
    assert large.requests["conflict"] <= 10 * large.requests["lease write"]
    assert large.requests["poll"] < 20
    assert large.requests["lease read"] <= 1.1 * 5000
    assert large.largest_lease <= small.largest_lease + 20 < 1000
