import io
import json
from typing import NamedTuple

import pytest

from fusee.cli.main import main


class Ran(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def data(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def fusee(tmp_path, monkeypatch, capsys):
    """Runs the command line in this process, in an empty folder, on the user's own database."""
    monkeypatch.chdir(tmp_path)

    def run(*words, stdin=""):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        return Ran(main([str(word) for word in words]), *capsys.readouterr())

    return run
