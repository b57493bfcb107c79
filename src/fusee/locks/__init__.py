"""Locks on one machine, held through the kernel."""
