"""Connections to PostgreSQL, through psycopg."""
