"""`fusee doctor`: whether this machine and its database are fit to run an app.

No check may change anything. So they open their own connection, since a `Database` would create
or migrate the tables, and never ask a driver for its run folder, which it would make.
"""
