"""A job's life. This package holds the only SQL that changes a job."""
