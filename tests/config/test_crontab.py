import csv
import getpass
import os
from pathlib import Path

import pytest

from fusee.config.crontab import reading
from fusee.config.crontab.reading import parse_crontab

REFERENCE = Path(__file__).parents[3] / "shared/cron/crontabs"
SAMPLE = """\
SHELL=/bin/bash
GREETING = "grüß dich"

# Nightly backup
30 2 * * mon-fri /srv/backup.sh --full
@daily cd /srv/shop && php artisan schedule:run
@reboot /srv/warm-cache
~ 3 * * * mail -s café ops%first%second
"""


def parse(text, system=False):
    data = text if isinstance(text, bytes) else text.encode()
    return parse_crontab(data, system=system, source="tab")


def jobs(text, system=False):
    result = parse(text, system)
    assert result.problems == []
    return result.jobs


@pytest.mark.skipif(not REFERENCE.exists(), reason="the reference crontabs are not here")
def test_each_real_crontab_gives_its_jobs_or_is_refused_by_line():
    table = (REFERENCE / "SOURCES.tsv").read_text().splitlines()
    rows = list(csv.DictReader(table, delimiter="\t"))
    assert rows
    for row in rows:
        result = parse((REFERENCE / row["file"]).read_bytes(), row["format"] == "system")
        if row["debian_parser"] == "accepts":
            assert result.problems == [], row
            assert len({job.name for job in result.jobs}) == int(row["job_lines"]), row
        else:
            assert [problem.line > 0 for problem in result.problems] == [True], row


def test_a_users_crontab_gives_its_jobs():
    assert [(job.line, job.cron, job.reboot, job.command) for job in jobs(SAMPLE)[:3]] == [
        (5, "30 2 * * mon-fri", False, "/srv/backup.sh --full"),
        (6, "@daily", False, "cd /srv/shop && php artisan schedule:run"),
        (7, None, True, "/srv/warm-cache"),
    ]


@pytest.mark.parametrize(
    "saved",
    [
        SAMPLE.replace("\n", "\r\n"),
        "\ufeff" + SAMPLE,
        SAMPLE.replace("\n", " \t\n  "),
        SAMPLE.replace(" * ", "\t*  \t"),
        SAMPLE.rstrip(),
        SAMPLE.replace("@daily", "@DAILY").replace("@reboot", "@Reboot").replace("mon", "MON"),
        SAMPLE.encode() + "# für später".encode("latin-1"),
    ],
    ids=["crlf", "bom", "blanks", "tabs", "no last newline", "upper case", "latin-1 comment"],
)
def test_a_file_as_people_save_it_reads_the_same_as_a_clean_one(saved):
    assert parse(saved) == parse(SAMPLE)


@pytest.mark.parametrize(
    ("system", "path"),
    [
        ({"ID": "debian"}, "/usr/bin:/bin"),
        ({"ID": "ubuntu", "ID_LIKE": "debian"}, "/usr/local/sbin:/usr/local/bin:/usr/sbin:"),
        ({"ID": "linuxmint", "ID_LIKE": "ubuntu debian"}, "/usr/local/sbin:/usr/local/bin:"),
    ],
)
def test_a_job_gets_the_path_that_this_system_s_cron_gives(monkeypatch, system, path):
    monkeypatch.setattr("platform.freedesktop_os_release", lambda: system)
    default, own = jobs("@daily a\nPATH=/opt/bin\n@daily b")
    assert default.env["PATH"].startswith(path) and own.env["PATH"] == "/opt/bin"


def test_a_job_gets_crons_environment_and_nothing_from_the_caller(monkeypatch):
    monkeypatch.setattr("platform.freedesktop_os_release", lambda: {"ID": "debian"})
    (job,) = jobs("* * * * * a")
    home = os.path.expanduser(f"~{getpass.getuser()}")
    assert job.env == {
        "SHELL": "/bin/sh",
        "PATH": "/usr/bin:/bin",
        "HOME": home,
        "LOGNAME": getpass.getuser(),
        "USER": getpass.getuser(),
    }
    assert (job.cwd, job.shell, job.user) == (home, "/bin/sh", None)
    assert (job.mailto, job.timezone, job.spread, job.stdin) == (None, None, None, None)


def test_variables_apply_to_the_jobs_below_them():
    first, second = jobs(
        "HOME=/srv\nSHELL=/bin/bash\nMAILTO=ops@example.com\nCRON_TZ=asia/tokyo\nRANDOM_DELAY=5\n"
        "@daily a\n"
        'MAILTO=""\nCRON_TZ=\nRANDOM_DELAY=0\nTZ=Europe/Paris\nLOGNAME=other\n'
        "@daily b\n"
    )
    assert (first.cwd, first.shell, first.mailto) == ("/srv", "/bin/bash", "ops@example.com")
    assert (first.timezone, first.spread, "TZ" in first.env) == ("Asia/Tokyo", 300, False)
    assert (second.mailto, second.timezone, second.spread) == ("", None, None)
    assert (second.env["TZ"], second.env["LOGNAME"]) == ("Europe/Paris", getpass.getuser())


@pytest.mark.parametrize(
    ("line", "value"),
    {
        "A = b c ": "b c",
        "A=' b '": " b ",
        '"A"="it\'s"': "it's",
        "A=": "",
        "A=$HOME/x=1 # note": "$HOME/x=1 # note",
    }.items(),
)
def test_a_value_is_trimmed_or_unquoted_but_never_expanded(line, value):
    assert jobs(f"{line}\n@daily a")[0].env["A"] == value


@pytest.mark.parametrize(
    ("typed", "command", "stdin"),
    [
        (r"date +\%F", "date +%F", None),
        ("cat %one%two", "cat", "one\ntwo\n"),
        (r"cat%100\% a\b%", "cat", "100% a\\b\n"),
        ("echo '50%'", "echo '50", "'\n"),
        (r"echo a\\%b", "echo a\\", "b\n"),
        (r"test \! -d  x # kept", r"test \! -d  x # kept", None),
        ("A=1 run", "A=1 run", None),
    ],
)
def test_a_percent_sign_starts_the_input(typed, command, stdin):
    (job,) = jobs(f"* * * * * {typed}")
    assert (job.command, job.stdin) == (command, stdin)


def test_a_system_crontab_has_a_user_column():
    result = parse("-0 1 * * * nobody-here -n a b\n@reboot\tother\tc", system=True)
    assert [(j.user, j.env["LOGNAME"], j.command, j.mail_only_on_failure) for j in result.jobs] == [
        ("nobody-here", "nobody-here", "a b", True),
        ("other", "other", "c", False),
    ]
    assert result.jobs[0].cwd is None
    assert "Line 1: this machine has no user 'nobody-here' to run the job as." in result.notes


def test_a_random_field_is_in_range_differs_by_line_and_stays_the_same():
    lines = [f"10~19 ~/12 ~ * fri~sun job{n}" for n in range(200)]
    drawn = [job.cron for job in jobs("\n".join(lines))]
    minutes, hours, days, _, weekdays = map(set, zip(*map(str.split, drawn), strict=True))
    assert minutes == {str(minute) for minute in range(10, 20)}
    assert hours == {f"{hour}-23/12" for hour in range(12)}
    assert (max(map(int, days)), weekdays) == (28, {"5", "6", "7"})
    assert [job.cron for job in jobs("\n".join(lines[::-1]))] == drawn[::-1]


@pytest.mark.parametrize(
    ("command", "words"),
    {
        "/usr/bin/php8.2 /var/www/stats.php >> /var/log/x.log 2>&1": "stats",
        "cd /srv && nice -n 10 python3 manage.py clear_sessions": "manage-clear-sessions",
        "flock -n /tmp/a.lock /srv/Größe.sh || echo failed": "groe",
        "test -x /bin/renew && perl -e 'sleep int(rand(9))' && renew": "renew",
        "curl -fsS https://me:secret@example.com/ping/secret": "curl-example-com",
        "PASSWORD=secret dump -p secret": "dump",
        "PWD='correct horse' A=\"k9(x&y\"z B=a\\ secret dump shop": "dump-shop",
        "dump -p'correct horse' --key 'battery staple' shop": "dump-shop",
        "bash -lc 'sync orders'": "sync-orders",
        "備份": "job",
    }.items(),
)
def test_a_name_says_what_runs(command, words):
    assert jobs(f"@daily {command}")[0].name.rpartition("-")[0] == words


def test_names_survive_reordering_and_new_lines():
    lines = ["0 1 * * * sync.sh", "0 2 * * * sync.sh", "0 1 * * * /other/sync.sh"]
    alone = [jobs(line)[0].name for line in lines]
    together = jobs("\n".join(["A=1", "@daily sync.sh", *lines[::-1]]))
    assert [job.name for job in together[:0:-1]] == alone
    assert len(set(alone)) == 3


def test_equal_lines_get_names_of_their_own():
    first, second = jobs("DB=a\n@daily dump\nDB=b\n@daily dump")
    assert second.name == f"{first.name}-2"


def test_lines_with_the_same_command_and_user_share_a_group():
    a, b, c, d = jobs("@daily ann x\n@hourly ann x\n@daily bob x\n@daily ann x y", system=True)
    assert a.group == b.group
    assert len({a.group, c.group, d.group}) == 3


def test_the_comment_just_above_is_the_description():
    text = (
        "# Far above\n\n@daily a\n"
        "# Heading\n# -----\n# Two\n## lines\x1b\n@daily b\n@daily c\n"
        "# m h  dom mon dow   command\n@daily d\n"
        "# Old job\n#0 5 * * 1 tar\n@daily e\n"
    )
    assert [job.description for job in jobs(text)] == [None, "Two lines", None, None, None]


@pytest.mark.parametrize(
    ("text", "note"),
    {
        "CRON_TZ=UTC": "Debian's cron ignores it",
        "TZ=UTC": "does not move",
        "RANDOM_DELAY=3": "fixed delay",
        "PATH=$PATH:/opt": "not expanded",
        "A=b # c": "not a comment",
        "@daily serve &": "ends in &",
        "@daily date +%F": "percent sign",
        r"@daily echo a\\b": "cronie would keep both",
        "@daily echo \\": "does not continue",
        "@daily -n a": "only on failure",
        "5~5 * * * * a": "'5 * * * *'",
        "@daily a\n@hourly a": "Lines 1, 2: the command is the same",
    }.items(),
)
def test_what_may_surprise_is_noted(text, note):
    (found,) = parse(text).notes
    assert note in found


@pytest.mark.parametrize(
    ("line", "system", "cause"),
    [
        ("61 * * * * a", False, "bad minute, '61'"),
        ("* * * * /bin/a b", False, "bad weekday"),
        ("* * * * *", False, "not a whole line"),
        ("* * * * * %input", False, "no command"),
        ("* * * * * root", True, "no command after the user"),
        ("* * * * * /bin/a b", True, "without --system"),
        ("* * * * * root a", False, "with --system"),
        ("0 0 12 * * mon-fri a", False, "too many"),
        ("0\u00a00 * * * * a", False, "U+00A0"),
        ("@dayly a", False, "Did you mean '@daily'"),
        ("0 0 31 2 * a", False, "never fire"),
        ("20~10 * * * * a", False, "random range"),
        ("export A=1", False, "no `export`"),
        ("A='b", False, "no closing quote"),
        ("A='b' # c", False, "after its closing quote"),
        ("CRON_TZ=Berlin", False, "Europe/Berlin"),
        ("RANDOM_DELAY=5m", False, "0 to 1440"),
        ("SHELL=", False, "SHELL is empty"),
        ("# old Mac\r@daily a", False, "carriage return"),
        ("@daily caf\udce9", False, "UTF-8"),
    ],
)
def test_every_bad_line_is_named_with_its_cause(line, system, cause):
    text = f"{line}\n@daily ann fine\n{line}\n".encode(errors="surrogateescape")
    first, second = parse(text, system).problems
    assert str(first).startswith("tab, line 1: ")
    assert cause in first.cause
    assert (second.line, second.cause) == (3, first.cause)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"#" * (reading.MAX_BYTES + 1), "2 MiB"),
        (b"\n" * (reading.MAX_LINES + 1), "50,000 lines"),
        (b"@daily " + b"a" * reading.MAX_LINE, "100,000 characters"),
        (b"@daily a\n" * (reading.MAX_JOBS + 1), "10,000 jobs"),
        (b"bad\n" * 2000, "Stopped after 1,000"),
        (b"".join(b"A%d=\n" % n for n in range(201)), "200 variables"),
        (b"A=" + b"a" * 32_000, "32,000 characters"),
        (SAMPLE.encode("utf-16"), "UTF-16"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_input_past_a_limit_is_refused(data, cause):
    assert cause in parse(data).problems[-1].cause
