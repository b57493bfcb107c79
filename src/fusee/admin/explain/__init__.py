"""Says why work is or is not getting done."""
