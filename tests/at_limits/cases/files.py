"""Crontabs, TOML files and env files."""

from pathlib import Path

from at_limits.table import HUGE, MANY, case, refused_past
from fusee.config.crontab import folders, specs
from fusee.config.toml import toml_file
from fusee.model.environment import env_files

CRONTAB = "A crontab"
TOML = "A TOML file"


def written(text):
    Path("file").write_text(text)
    return "file"


def comments(size):
    return ("#" * 999 + "\n") * (size // 1000) + "#" * (size % 1000)


def lines(count, pattern):
    return "\n".join(pattern.format(number) for number in range(count))


def crontab(text):
    return specs.declarations([written(text)])


@case(CRONTAB)
def crontab_sizes(app, size, line_count, jobs, line_length, variables, characters):
    refused_past(app, size, lambda n: crontab(comments(n)))
    refused_past(app, line_count, lambda n: crontab("\n" * n), MANY)
    refused_past(app, line_count, lambda n: crontab("\n" * (n - 1) + "#"), MANY)
    refused_past(app, line_length, lambda n: crontab("@daily ".ljust(n, "x")), MANY)
    refused_past(app, variables, lambda n: crontab(lines(n, "A{}=")), variables + 5)
    refused_past(app, characters, lambda n: crontab("A=" + "x" * (n - 1)), 3 * characters)


@case(CRONTAB, long=True)
def crontab_jobs(app, size, line_count, jobs, line_length, variables, characters):
    environment = lines(variables, "A{:03}=" + "x" * (characters // variables - 4))
    refused_past(app, jobs, lambda n: crontab(f"{environment}\n{lines(n, '@daily a{}')}"), 4 * jobs)


@case("A folder of crontabs")
def crontab_folder(app, limit):
    (folder := Path("cron.d")).mkdir()

    def select(count):
        for number in range(count):
            (folder / str(number)).touch(0o644)
        assert len(folders.select([str(folder)]).files) == count
        assert len(folders.select(list(map(str, folder.iterdir()))).files) == count

    refused_past(app, limit, select, 2 * limit)


@case(TOML, long=True)
def toml_sizes(app, size, line_count, commands, keys):
    def load(text):
        return toml_file.load(written(text))

    refused_past(app, size, lambda n: load(comments(n)))
    refused_past(app, line_count, lambda n: load("\n" * n), 10 * line_count)
    refused_past(app, line_count, lambda n: load("\n" * (n - 1) + "#"), 10 * line_count)
    table = "[commands.c{}]\ncommand = 'true'"
    refused_past(app, commands, lambda n: load(lines(n, table)), 10 * commands)
    for count in keys, keys + 1, MANY:  # There are not so many options, so each table is wrong.
        found = toml_file.TomlFile(f"[commands.c]\n{lines(count, 'k{} = 1')}".encode(), "file")
        causes = [problem.cause for problem in found.found.problems]
        assert any(f"limit is {keys}" in cause for cause in causes) == (count > keys), causes[:3]


@case("An env file")
def env_file(app, limit):
    def read(text):
        return env_files.read([written(text)], {"A": "x" * 1024, "B": "x"})

    refused_past(app, limit, lambda n: read("C=".ljust(n, "x")), HUGE)
    refused_past(
        app, limit, lambda n: read("C=" + "${A}" * (n // 1024) + "${B}" * (n % 1024)), 1 << 23
    )
