"""Gets the user's code into a worker."""
