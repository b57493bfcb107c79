"""The hosts that have had a node, and their maintenance."""
