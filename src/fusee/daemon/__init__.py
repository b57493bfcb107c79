"""A node as a program on its machine: detaching, the PID file, logs and reloads.

Start at `service.py`.
"""
