"""A durable function's side of its steps and waits."""
