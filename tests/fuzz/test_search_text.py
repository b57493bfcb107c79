"""A search finds what is shown and takes any text, on every database."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from support.fuzzing import fuzzed, mangled, read_or_refused

import fusee
from fusee.store.queries import job_search
from fusee.store.queries.job_queries import Filter

WORDS = [
    "Order",
    "17",
    "Straße",
    "ÉTÉ",
    "été",
    "İzmir",
    "注文",
    "100%",
    "a_b",
    "it's",
    "a/b",
    "x:y",
]


@pytest.fixture
def app(database):
    made = fusee.App(database)
    yield made
    made.close()


def found(app, text):
    """The ids on the first page, on which the latest job comes first."""
    page = app.store.read(lambda db: job_search.page(db, app.name, Filter(search=text), 1, None, 9))
    return [row.id for row in page.rows]


@fuzzed(0.3)
@given(text=mangled([" ".join(WORDS), "%", '{"a": [1]}'], "%_\\'\"?[]{}:, "))
def test_any_text_can_be_searched_for(app, text):
    assert read_or_refused(found, app, text) in ([], None)


@fuzzed(0.3)
@given(
    words=st.lists(st.sampled_from(WORDS), min_size=1, max_size=4),
    blank=st.sampled_from([" ", "\t", "\r\n", "\xa0 "]),
    case=st.sampled_from([str, str.lower, str.swapcase, str.upper]),
)
@example(words=["Order", "17"] * 200, blank=" ", case=str)
@example(words=["Straße"], blank=" ", case=str.upper)
def test_a_job_is_found_by_its_words_whatever_their_blanks_and_letter_case(app, words, blank, case):
    job = app.enqueue("work", [" ".join(["before", *words, "after"])])
    assert found(app, case(blank.join(["", *words, ""]))) == [job.id]
