"""How an agent begins the reason for a wait that the Lease also shows.

A node's report can be a minute old, so `status` recognizes these reasons and replaces them with what the Lease says
now. It also reads the reports of older agents, so the texts must not change.
"""

# The Lease shows whether these waits still hold, and when they end.
FROZEN = "frozen until"
CLOSED_STAGE = "waiting for stage"
THE_CANARY = "waiting for the canary"

# These are out of date as soon as the Lease has a canary.
ANY_CANARY = "waiting for a canary"
STARTING_STAGE = "starting stage"
READING_THE_LEASE = "reading the state of the rollout"
