"""The process that runs users' functions."""
