"""Schedules: what is declared, what an operator wished, and what was observed."""
