"""Each limit in the manual, tried at its value, just past it and far past it."""
