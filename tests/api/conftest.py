import pytest

import fusee


@pytest.fixture
def app(database):
    """An app on each database, whose jobs the test runs with `drain`."""
    made = fusee.App(database, durability="process")
    yield made
    made.close()


@pytest.fixture
def lite(tmp_path):
    """The same on SQLite alone."""
    made = fusee.App(tmp_path / "store.db", durability="process")
    yield made
    made.close()
