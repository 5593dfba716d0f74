"""A rollout with the defaults, and its rollback, on 15,000 simulated nodes. Exits 1 if a limit is missed.

The agents' and the coordinator's decisions are the real ones. The API server, the pods and the clock are the model in
tests/simulation/large_fleet.py, so this takes minutes and needs no root. Run: python -m benchmarks.large_fleet
"""

import gc
import os
import sys

from tests.simulation.large_fleet import LargeFleet

LARGEST = int(os.environ.get("NODES", "15000"))
MOST_SECONDS = {"rollout": 600, "rollback": 180}
MOST_WRITES = 100
PER_NODE = ("Node writes", "Lease reads", "looks for a coordinator")


def main():
    gc.disable()  # it would scan every agent again and again
    print(
        "| nodes | what | seconds | ledger writes | largest ledger | most in mid-change | lists of the Nodes |", end=""
    )
    print("".join(f" {kind} per node |" for kind in PER_NODE) + "\n" + "|---" * 10 + "|")
    missed = []
    for size in (LARGEST // 100, LARGEST // 10, LARGEST):
        fleet = LargeFleet(size)
        for what, run in (("rollout", fleet.roll_out), ("rollback", fleet.roll_back)):
            seconds, counts = run(), fleet.counts
            print(
                f"| {size:,} | {what} | {seconds:.0f} | {counts['ledger writes']} | {fleet.largest_ledger} bytes |",
                end="",
            )
            print(f" {fleet.most_changing:,} | {counts['lists of the Nodes']} |", end="")
            print("".join(f" {counts[kind] / size:.1f} |" for kind in PER_NODE), flush=True)
            if seconds > MOST_SECONDS[what] or counts["ledger writes"] > MOST_WRITES:
                missed.append(
                    f"The {what} of {size:,} nodes took more than {MOST_SECONDS[what]} s or {MOST_WRITES} writes."
                )
    sys.exit("\n".join(missed) or None)


if __name__ == "__main__":
    main()
