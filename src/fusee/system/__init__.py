"""Every call that differs between operating systems.

The rest of Fusee imports the modules at this level and in these folders:

- `processes/` starts, finds, signals and ends processes.
- `ipc/` lets a node's processes talk to each other, and wait.
- `files/` has file locks, owners and permissions.
- `services/` writes the files that start a node at boot.

Such a module holds the logic that all systems share. It takes the rest from a module in `posix/`
or `windows/`, which offer the same names. Those two folders import only `common/`.
"""
