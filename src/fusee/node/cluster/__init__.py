"""A node among the others: who is alive, and taking over from the dead."""
