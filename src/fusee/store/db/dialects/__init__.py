"""The SQL that differs between SQLite, PostgreSQL and MySQL. `drivers` makes connections."""
