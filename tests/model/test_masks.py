"""Secret arguments are hidden in JSON text, whole or cut, and nothing else is changed."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fusee.model.calls.masks import Mask, mask_of
from fusee.model.declarations.tasks import Parameter, Passing, TaskSpec
from fusee.model.text.variables import MAY_NAME_A_SECRET, looks_secret

SECRET = [
    "password",
    "PGPASSWORD",
    "db_pass",
    "new_password2",
    "token",
    "accessToken",
    "api_key",
    "apiKey",
    "APIKEY",
    "X-Api-Key",
    "client_secret",
    "STRIPE_KEY",
    "private_key",
    "Authorization",
    "credentials",
    "cookie",
]
PLAIN = [
    "key",
    "cache_key",
    "idempotency_key",
    "keyword",
    "passenger",
    "compass",
    "max_tokens",
    "secretary",
    "PWD",
]


def test_which_names_look_secret():
    assert [name for name in SECRET + PLAIN if looks_secret(name)] == SECRET
    assert all(MAY_NAME_A_SECRET.search(name.lower()) for name in SECRET)


@pytest.mark.parametrize(
    ("stored", "shown"),
    [
        ('["h","pw",4111]', '["h","***","***"]'),
        ('{"*":["h","pw"],"card":{"n":[1,2]},"x":1}', '{"*":["h","***"],"card":"***","x":1}'),
        ('[["a","b"],null]', '[["a","b"],null]'),
        ('{ "pass\\u0077ord" :\r\n\t"a\\"b" }', '{ "pass\\u0077ord" :\r\n\t"***" }'),
        ('{"note":"\\"token\\": 1","token":"cut sho', '{"note":"\\"token\\": 1","token":"***"'),
        ('{"token":"cut in an escape\\', '{"token":"***"'),
    ],
)
def test_hiding(stored, shown):
    task = TaskSpec(
        "pay",
        "function",
        {"secret": ["card"]},
        parameters=tuple(map(Parameter, ("host", "pwd", "card"))),
    )
    assert mask_of(task).hide(stored) == shown


def test_all_that_a_starred_parameter_takes_is_hidden():
    task = TaskSpec(
        "pay",
        "function",
        {},
        parameters=(Parameter("host"), Parameter("secrets", Passing.OTHER_POSITIONS)),
    )
    assert mask_of(task).hide('["h","a","b"]') == '["h","***","***"]'


@pytest.mark.parametrize("options", ["[1]", "{", '{"secret": 7}', '{"secret": [[]]}'])
def test_a_row_s_malformed_options_hide_no_less(options):
    assert mask_of(None, options).hide('{"token":"t"}') == '{"token":"***"}'


def expected(data):
    if isinstance(data, dict):
        return {
            key: "***" if key in ("card", "token") and value is not None else expected(value)
            for key, value in data.items()
        }
    return list(map(expected, data)) if isinstance(data, list) else data


DATA = st.recursive(
    st.none() | st.integers() | st.text('"\\{}[],: aé'),
    lambda inner: (
        st.lists(inner) | st.dictionaries(st.sampled_from(["card", "token", "a", '"', ":"]), inner)
    ),
    max_leaves=8,
)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(DATA, st.sampled_from([None, 1]), st.integers(0, 80))
def test_text_is_hidden_as_its_data_would_be_wherever_it_is_cut(data, indent, cut):
    mask, text = Mask(frozenset(["card"])), json.dumps(data, indent=indent)
    whole = mask.hide(text)
    assert json.loads(whole) == expected(data)
    assert whole.startswith(mask.hide(text[:cut]).removesuffix('"***"'))
