"""Connections to MySQL and MariaDB, through PyMySQL."""
