"""Types and helpers that both `posix/` and `windows/` build on."""
