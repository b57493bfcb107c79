"""Commands for jobs and queues."""
