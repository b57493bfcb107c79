"""Durations, times and the rules that say when a schedule is due."""
