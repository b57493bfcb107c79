"""The fusee command: parse, call, print."""

# The flags that say which app and database are meant, and the name of each one's setting. They are
# here because `fusee lock` needs them, and must import as few modules as it can.
GLOBAL_OPTIONS = {"-A": "app", "--app": "app", "--db": "db", "--app-name": "name"}
EXIT_INTERRUPTED = 130
