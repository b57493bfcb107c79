"""The keeper: parent of every worker and command, and holder of every deadline.

It runs no user code and opens no database, so nothing can stall it. When the supervisor dies it
kills all its children, and when the node's lease runs out it freezes them.
"""
