"""What the leases of nodes and of cluster locks have in common."""

# A holder relies on only this part of its lease. The rest leaves time to stop its work before
# anyone else takes over, and allows for clocks that run at slightly different rates.
SAFE_PART = 0.8
