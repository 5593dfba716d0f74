"""`status --wait` ends as soon as a rollout halts, so a script's `retry` can come while the canary still rolls back."""

from tests.simulation.patches import CRASH, A


def test_a_retry_while_the_canary_rolls_back_halts_again(fleet):
    (machine,) = fleet.with_nodes(1)
    fleet.roll_out(A, spread="0s")
    fleet.apply(CRASH)
    fleet.until(lambda: fleet.rollout(CRASH).phase == "Halted")
    assert machine.attempt, "it has not finished rolling back"
    fleet.podpatch("retry")
    fleet.until(lambda: fleet.rollout(CRASH).retried and fleet.rollout(CRASH).phase == "Halted", limit=50)
    fleet.until(lambda: fleet.all_run("A"))
    assert len(fleet.starts_of("crash")) == 2
