"""How a node's processes talk to each other, and wait."""
