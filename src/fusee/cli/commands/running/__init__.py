"""Commands that start and control a node or the dashboard."""
