"""What a schedule's options mean, and what it does when its time has come."""
