"""How a job waits, runs and ends: its lane and gate, its deadline, and its outcome."""
