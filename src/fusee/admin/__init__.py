"""The operations that the command line and the web share."""
