"""`podpatch doctor`: `survey` reads the API server, and the other modules turn what it read into findings."""
