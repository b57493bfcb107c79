"""`fusee doctor`."""

import click

from fusee.cli import output
from fusee.cli.context import Context, pass_context


@click.command()
@click.option("--service", metavar="NAME", help="The service's name, if you gave it one.")
@output.json_option
@pass_context
def doctor(context: Context, service: str | None, as_json: bool) -> int:
    """Check this machine and the database, and say what to do.

    It changes nothing and sends nothing. It exits 1 for a problem, and 0 for warnings alone.
    """
    from fusee.admin.doctor.examination import examine
    from fusee.admin.doctor.findings import Level

    report = examine(context.target, service_name=service)
    if as_json:
        output.print_json(report.to_data())
    else:
        lines = []
        for finding in report.findings:
            label = finding.level.upper() if finding.level is Level.PROBLEM else finding.level
            lines.append(f"{label:8} {finding.check}: {finding.message}")
        output.paragraphs(lines)
        problems, warnings = report.count(Level.PROBLEM), report.count(Level.WARNING)
        output.say(f"\nProblems: {problems}. Warnings: {warnings}.")
    return 0 if report.ok else 1
