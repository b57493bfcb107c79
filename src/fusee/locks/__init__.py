"""Locks: on one machine in local/, and across machines in cluster/."""
