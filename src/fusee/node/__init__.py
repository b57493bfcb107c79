"""The daemon: a supervisor, its keeper and their pool of workers."""
