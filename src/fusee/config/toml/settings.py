"""The settings at the top of fusee.toml, each defined once."""

from typing import Any

from fusee.errors import UsageError
from fusee.model import limits
from fusee.model import options as opts
from fusee.model.options import Option, ValueType
from fusee.node.settings import Program
from fusee.timing.typed import shown
from fusee.timing.zones import zone_name

_LONGEST_PATH = 4096


def _app_name(value: object, what: str) -> str:
    return opts.check_name(value, "The app's name", limits.SHORT_NAME)


def _zone(value: Any, what: str) -> str:
    return zone_name(value)


def _durability(value: object, what: str) -> object:
    if value not in ("power", "process"):
        raise UsageError(f"{what} is {shown(value)}; give 'power' or 'process'.")
    return value


def _app(value: object, what: str) -> str:
    return opts.check_name(value, what, _LONGEST_PATH)


_TABLE = (
    Option(
        "database",
        "file",
        ValueType(opts.unchecked, str),
        help="A SQLite path, or a `postgresql://` or `mysql://` URL. `--db` overrides it.",
        default_text="`FUSEE_DB`, else your own",
    ),
    Option(
        "name",
        "file",
        ValueType(_app_name, str),
        help="Keeps two apps in one database apart.",
        default=Program.name,
    ),
    Option(
        "timezone",
        "file",
        ValueType(_zone, str),
        help="The zone of this file's schedules.",
        default_text="the system's, when first stored",
    ),
    Option(
        "notify",
        "file",
        opts.ALERT_TARGETS,
        help="Where alerts go: apprise URLs, `mailto:ADDRESS` or `task:NAME`.",
    ),
    *opts.MAIL_SETTINGS,
    Option(
        "env_file",
        "file",
        opts.ENV_FILES,
        help="A file of NAME=value lines, or a list of them, with variables for the whole node.",
        details="See [secrets](secrets.md).",
    ),
    Option(
        "durability",
        "file",
        ValueType(_durability, str),
        help="`process` gives up the last commits on a power cut, for speed.",
        default=Program.durability,
    ),
    Option(
        "app",
        "file",
        ValueType(_app, str),
        help="A Python app to run beside the commands: `shop.py` or `pkg.module:app`.",
        details="Its name and durability apply, and its database unless the file has one. With "
        "`app`, `name` picks one of the module's apps.",
    ),
)
FILE_SETTINGS = {option.name: option for option in _TABLE}
