"""The measurements. Each takes a system's module and its settings, and returns named figures."""
