"""Locks that let one holder at a time use a name.

- `local/` locks files, and so holds on one machine: `fusee.lock` and `fusee lock`.
- `cluster/` keeps rows in the database, and so holds across machines: `app.lock`.
- `common/` has what both use: the errors, the log lines and the decorator.

`fusee lock` starts at every run of a cron line, so `local/` and `common/` import anything slow
inside the function that needs it.
"""
