"""A pipeline's run mails and alerts as one job, whatever its steps do."""

import pytest

_FILE = """
database = "jobs.db"
alert_mail = "ops"

[commands.dump]
command = "echo dumped"
[commands.pack]
command = "echo packing; cat disk"
[commands.checksum]
command = "cat disk"
[commands.unlock]
command = "echo unlocked"

[pipelines.inner]
steps = [["pack", "checksum"]]

[pipelines.backup]
steps = ["dump", "inner"]
always = "unlock"
"""
_DAILY = 'cron = "0 0 1 1 *"\non_error = "continue"\n'


@pytest.fixture
def run_twice(cli, sendmail, tmp_path):
    """The first run fails in two steps, and the second succeeds. Gives each one's new mails."""

    def run(options, start):
        (tmp_path / "fusee.toml").write_text(_FILE + options)
        cli("migrate")
        seen = set()
        for _ in range(2):
            cli(start, "backup")
            cli("run", "--drain")
            (tmp_path / "disk").touch()
            new = [mail for mail in sendmail() if mail.as_string() not in seen]
            seen.update(mail.as_string() for mail in new)
            yield new

    return run


@pytest.mark.parametrize(
    ("options", "start"), [(_DAILY, "trigger"), ("", "enqueue")], ids=["scheduled", "enqueued"]
)
def test_a_failed_run_alerts_once_and_its_steps_do_not(run_twice, options, start):
    [failure], [recovery] = run_twice(options, start)
    assert failure["Subject"] == "[Fusee] backup has failed"
    assert "inner" in failure.get_content()
    assert recovery["Subject"] == "[Fusee] backup has recovered"


def test_a_run_mails_the_output_of_all_its_steps_together(run_twice):
    [failed], [succeeded] = run_twice(f'{_DAILY}notify = []\nmailto = "admin"\n', "trigger")
    lines = failed.get_content().splitlines()
    assert failed["To"] == "admin" and "backup" in failed["Subject"]
    assert (lines[0], lines[-1]) == ("dumped", "unlocked") and "packing" in lines
    assert succeeded.get_content().split() == ["dumped", "packing", "unlocked"]
