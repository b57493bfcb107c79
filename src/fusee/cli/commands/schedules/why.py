"""`fusee why`."""

import click

from fusee.admin.explain import why as explaining
from fusee.cli import output
from fusee.cli.context import Context, pass_context


@click.command()
@click.argument("subject", metavar="NAME-OR-ID")
@output.json_option
@pass_context
def why(context: Context, subject: str, as_json: bool) -> None:
    """Say why a schedule, task or job ran or did not, and what holds it."""
    database, declared = context.database(), context.target.declarations
    if not context.has_database() and declared.task(subject):
        sentences = [
            f"{subject} is declared, but no node has ever run this app: there is no database at "
            f"{database.shown} yet. `{context.command('run')}` starts one."
        ]
    else:
        found = explaining.subject_of(database, subject, declared)
        sentences = explaining.explain(database, found, declared, context.prefix)
    if as_json:
        output.print_json(sentences)
    else:
        output.paragraphs(sentences)
