"""What a rollout costs as the fleet grows. benchmarks/large_fleet.py does the same with 15,000 nodes."""

from tests.simulation.large_fleet import LargeFleet


def test_five_times_the_nodes_cost_a_few_more_writes_of_a_ledger_that_stays_small():
    small, large = LargeFleet(40), LargeFleet(200)
    for run in (LargeFleet.roll_out, LargeFleet.roll_back):
        run(small)
        run(large)
        assert large.counts["ledger writes"] <= small.counts["ledger writes"] + 3  # a wave for each doubling
        assert large.largest_ledger <= small.largest_ledger + 10 < 1000  # only its numbers have more digits
        assert large.most_changing == 20
        assert large.counts["Node writes"] <= 5 * 200
        assert large.counts["Lease reads"] <= 5 * 200
        assert large.counts["lists of the Nodes"] == 1
