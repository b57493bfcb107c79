"""The database: schema, state changes and queries."""
