"""Commands that define, switch and explain schedules."""
