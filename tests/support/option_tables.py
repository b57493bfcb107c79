"""Writes the manual's tables of options from their definitions. `make docs` runs it.

A page asks for a table with `<!-- options: NAME -->` and `<!-- end of options -->`.
"""

import re

from fusee.cli import flags
from fusee.config.toml.settings import FILE_SETTINGS
from fusee.model import options as opts
from fusee.node.settings import SETTINGS
from support import option_types
from support.manual import ROOT

PAGES = sorted((ROOT / "docs").glob("*.md"))
BLOCK = re.compile(r"(<!-- options: ([\w ]+) -->\n).*?(<!-- end of options -->)", re.DOTALL)


def name_cell(option):
    return f"`{option.name}`"


def flag_cell(option):
    if not option.has_flag:
        return ""
    return "`" + f"{flags.spelling(option)} {flags.placeholder(option)}".strip() + "`"


def default_cell(option):
    if option.default_text:
        return option.default_text
    if isinstance(option.default, bool):
        return f"`{option.default}`"
    text = flags.default_text(option)
    return f"`{text}`" if text else ""


def flag_default_cell(option):
    if isinstance(option.default, bool):
        return flags.default_text(option) or "off"
    return default_cell(option)


def meaning_cell(option):
    return f"{option.help} {option.details}".strip()


BY_NAME = {"Option": name_cell, "Default": default_cell, "Meaning": meaning_cell}
BY_FLAG = {"Option": flag_cell, "Default": flag_default_cell, "Meaning": meaning_cell}
BY_BOTH = {"Option": name_cell, "Flag": flag_cell, "Default": default_cell, "Meaning": meaning_cell}


def table(options, columns):
    lines = ["| " + " | ".join(columns) + " |", "|" + "---|" * len(columns)]
    for option in options:
        cells = [cell(option).replace("|", "\\|") for cell in columns.values()]
        lines.append("| " + " | ".join(cells) + " |")
    return "\n".join(lines)


TABLES = {
    "job": table(opts.JOB.values(), BY_NAME),
    "job flags": table(flags.with_flags(opts.JOB.values()), BY_FLAG),
    "call": table(opts.CALL.values(), {"Option": name_cell, "Meaning": meaning_cell}),
    "command": table(opts.COMMAND.values(), BY_BOTH),
    "rule": table(opts.in_scope("rule").values(), BY_NAME),
    "schedule": table(opts.in_scope("schedule").values(), BY_NAME),
    "schedule flags": table(flags.with_flags(opts.SCHEDULE.values()), BY_FLAG),
    "loop": table(opts.LOOP.values(), BY_NAME),
    "node": table(flags.with_flags(SETTINGS.values()), BY_FLAG),
    "file": table(FILE_SETTINGS.values(), BY_NAME),
}


def with_current_tables(text):
    def fill(block):
        opening, name, closing = block.groups()
        return f"{opening}\n{TABLES[name]}\n\n{closing}"

    return BLOCK.sub(fill, text)


if __name__ == "__main__":
    option_types.write()
    for page in PAGES:
        page.write_text(with_current_tables(page.read_text("utf-8")), "utf-8", newline="\n")
