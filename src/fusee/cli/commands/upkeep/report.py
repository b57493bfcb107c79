"""`fusee report`."""

import click

from fusee.admin.explain import report as admin_report
from fusee.cli import flags, output, report_text, tables
from fusee.cli.context import Context, pass_context
from fusee.timing.since import Since


@click.command()
@flags.since("When the period begins; by default 24h ago.", default=admin_report.DEFAULT_PERIOD)
@flags.flag("host", "NAME", "Only what ran on this host.")
@output.json_option
@pass_context
def report(context: Context, since: Since, host: str | None, as_json: bool) -> None:
    """Sum up each schedule's and task's runs, with the trouble first."""
    found = admin_report.make(context.database(), since, host=host)
    if as_json:
        output.print_json(found)
        return
    output.say(report_text.heading(found))
    if found["tasks"]:
        output.say()
        tables.table(found["tasks"], report_text.COLUMNS)
