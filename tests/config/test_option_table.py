"""Each option is defined once, and every way in follows that definition."""

import dataclasses

import pytest
from support import option_tables, option_types

from fusee.cli import flags
from fusee.cli.commands.jobs.enqueue import enqueue
from fusee.cli.commands.schedules.define import add, edit
from fusee.model import options as opts
from fusee.node.settings import SETTINGS, Hosting, Settings, parse_options
from fusee.timing import rule
from fusee.web.api import jobs, openapi, schedules


@pytest.mark.parametrize("page", option_tables.PAGES, ids=lambda page: page.name)
def test_the_manual_s_tables_are_current(page):
    text = page.read_text("utf-8")
    assert text == option_tables.with_current_tables(text), "Run `make docs`."


def test_the_typed_options_are_current():
    assert option_types.FILE.read_text("utf-8") == option_types.current_text(), "Run `make docs`."


def test_every_table_is_in_the_manual():
    manual = "".join(page.read_text("utf-8") for page in option_tables.PAGES)
    shown = {name for _, name, _ in option_tables.BLOCK.findall(manual)}
    assert shown == set(option_tables.TABLES)


def test_no_two_options_share_a_name():
    assert len(opts.OPTIONS) == len(opts._TABLE)


def test_every_default_is_in_its_stored_form():
    defaults = opts.merged({name: opts.default(name) for name in opts.OPTIONS})
    assert opts.parse(defaults, opts.OPTIONS) == defaults


def test_get_gives_the_default_only_for_an_option_that_is_not_set():
    assert opts.get({}, "overlap") == opts.get({"overlap": None}, "overlap") == "skip"
    assert opts.get({"enabled": False}, "enabled") is False
    assert opts.get({"grace": 0.0}, "grace") == 0
    with pytest.raises(KeyError):
        opts.get({}, "overlapp")


def test_the_rule_s_options_are_those_that_a_rule_reads():
    assert set(opts.RULE) == set(rule.KEYS)


@pytest.mark.parametrize(
    ("command", "words", "options"),
    [
        (add, ["name"], opts.SCHEDULE | opts.COMMAND | opts.JOB),
        (edit, ["name"], opts.SCHEDULE | opts.COMMAND | opts.JOB | opts.LOOP),
        (enqueue, ["task"], opts.CALL | opts.JOB),
    ],
)
def test_a_command_has_a_flag_for_each_option_and_sets_none_unasked(command, words, options):
    values = command.make_context(command.name, words).params
    with_flags = {name for name, option in options.items() if option.has_flag}
    assert with_flags <= values.keys()
    assert flags.given(opts.only(values, with_flags)) == {}


def test_a_switch_that_is_on_by_default_can_be_turned_off():
    values = add.make_context("add", ["name", "--no-inherit-env"]).params
    assert values["inherit_env"] is False


def test_a_node_s_settings_have_the_defaults_of_their_table(monkeypatch):
    monkeypatch.delenv("FUSEE_SPAWN", raising=False)
    settings, hosting = parse_options(dict.fromkeys(SETTINGS))
    assert (settings, hosting) == (Settings(), Hosting())
    values = dataclasses.asdict(settings) | dataclasses.asdict(hosting)
    del values["workers"]  # It depends on the machine.
    assert values == {name: SETTINGS[name].default for name in values}


def test_the_http_description_has_the_options():
    document = openapi.document([*jobs.OPERATIONS, *schedules.OPERATIONS], "")
    new_job = document["components"]["schemas"]["NewJob"]["properties"]
    assert new_job.keys() & opts.OPTIONS.keys() == {
        "queue",
        "priority",
        "unique",
        "secret",
        *opts.CALL,
    }
    assert new_job["queue"]["description"] == opts.JOB["queue"].help
    body = document["paths"]["/api/schedules/{name}"]["patch"]["requestBody"]
    edits = body["content"]["application/json"]["schema"]["properties"]
    assert edits["overlap"]["enum"] == ["skip", "wait", "replace", "allow", None]
