"""`fusee php`."""

from importlib import resources

import click


@click.command()
def php() -> None:
    """Print the PHP file that serves jobs, replies and enqueues.

    \b
      fusee php > fusee.php

    It needs PHP 8 and nothing else.
    """
    click.echo(resources.files("fusee").joinpath("contrib/php/fusee.php").read_bytes(), nl=False)
