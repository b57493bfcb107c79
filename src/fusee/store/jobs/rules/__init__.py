"""The rules that say when a job may exist and when it may start. hooks.py has their interface."""
