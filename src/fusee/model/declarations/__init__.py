"""What an app declares: its tasks, their retry policies, and where its alerts go."""
