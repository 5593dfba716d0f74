"""What podpatch knows of the programs in static pods: their flags, and how to tell that they work. No I/O."""
