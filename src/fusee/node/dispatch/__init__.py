"""Hands claimed jobs to workers and commands, and collects what they report."""
