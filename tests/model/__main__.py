"""The model check of rollouts, to its full bound. See docs/design.md."""

import sys
import time

from tests.model.bounds import FULL
from tests.model.search import Violation, explore


def main():
    total, began = 0, time.process_time()
    print("| bound | states |\n|---|---|")
    for name, bound in FULL.items():
        try:
            states = explore(bound)
        except Violation as violation:
            sys.exit(f"\nIn {name!r}, {violation}")
        total += states
        print(f"| {name} | {states:,} |", flush=True)
    print(f"\n{total:,} states and no violation, in {time.process_time() - began:.0f} s of CPU time.")


if __name__ == "__main__":
    main()
