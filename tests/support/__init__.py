"""What the tests, the benchmark and the fault runs share."""
