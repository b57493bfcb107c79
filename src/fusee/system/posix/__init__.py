"""The Linux and macOS side. Each name is described here, and on Windows only what differs."""
