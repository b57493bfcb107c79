"""What a command and its node say to each other: jobs, replies, a poll's rows, and errors."""
