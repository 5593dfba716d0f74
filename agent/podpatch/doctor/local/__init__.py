"""`podpatch doctor --local`: `survey` reads the node, and the other modules turn what it read into findings."""
