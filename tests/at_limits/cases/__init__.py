"""One module for each part of the page. Importing it registers its cases."""

from at_limits.cases import commands, dashboard, durable, files, jobs, kept, names, node, times
from at_limits.table import CASES as ALL

__all__ = [
    "ALL",
    "commands",
    "dashboard",
    "durable",
    "files",
    "jobs",
    "kept",
    "names",
    "node",
    "times",
]
