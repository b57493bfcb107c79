"""What nodes share: their messages, their leases, and which jobs they can start."""
