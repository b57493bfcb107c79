"""Lock files: how they are opened and locked, what they record, and who holds them."""
