"""The ways of running a job's function."""
