"""The fusee command: parse, call, print."""
