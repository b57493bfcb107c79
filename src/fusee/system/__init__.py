"""Every call that differs between operating systems.

The rest of Fusee imports only the modules in this folder. Each holds what all systems share, and
takes the remainder from its namesake in `posix/` or `windows/`, which offer the same names.
"""
