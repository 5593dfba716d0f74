"""The command line's side of the cluster: reading the fleet, pausing it and uninstalling."""
