"""What a job is and how it settles, with no database and no processes."""
