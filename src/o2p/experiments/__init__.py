"""One module per experiment kind, whose `EXPERIMENT` loads its data, plans its jobs and builds its result tables."""
