"""Follows each tutorial: saves its files, types its commands, and compares what they print."""

import os
import re
import subprocess

import pytest
from support.manual import page, path_with_fusee
from support.tools import need
from support.waiting import until

pytestmark = pytest.mark.skipif(os.name != "posix", reason="runs sh")

BLOCK = re.compile(r'^```(?:console|\w+ title="(.*?)")\n(.*?)^```', re.DOTALL | re.MULTILINE)
COMMAND = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
IMPORTED_NAME = re.compile(r"import-[0-9a-f]{6}")  # It is a digest of the folder and the user.
# Paths, times, hosts and process ids differ from run to run. Small numbers are ids and counts.
VARIES = re.compile(r"…|now|ago\W*|.*/.*|(?!\d\W?$).*\d.*")
ONLY_READS = ("fusee jobs", "fusee logs", "fusee why", "fusee status")


def shows(printed, expected):
    """Whether the expected words that do not vary were printed, and in that order."""
    words = iter(printed.split())
    return all(word in words for word in expected.split() if not VARIES.fullmatch(word))


class Reader:
    def __init__(self, folder, *programs):
        self.folder = folder
        path = path_with_fusee(*(os.path.dirname(need(program)) for program in programs))
        self.env = os.environ | {"PATH": path, "TZ": "UTC", "PYTEST_ADDOPTS": "-p fusee.testing"}
        self.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # Ours are many, and slow to import.
        self.printed = ""

    def type(self, command):
        if name := IMPORTED_NAME.search(self.printed):
            command = IMPORTED_NAME.sub(name[0], command)
        self.printed = subprocess.run(
            ["sh", "-c", f"exec 2>&1; {command}"],
            cwd=self.folder,
            env=self.env,
            stdout=subprocess.PIPE,
            encoding="utf-8",
        ).stdout
        return self.printed

    def check(self, command, expected):
        if command.startswith(ONLY_READS):  # A person types more slowly than a node works.
            until(lambda: shows(self.type(command), expected), 60)
        else:
            printed = self.type(command)
            assert shows(printed, expected) and bool(printed) == bool(expected), printed

    def follow(self, tutorial):
        try:
            for file, text in BLOCK.findall(page(tutorial)):
                if file:
                    with open(self.folder / file, "a", encoding="utf-8") as saved:
                        saved.write(text)
                else:
                    for command, expected in COMMAND.findall(text):
                        self.check(command, expected)
        except BaseException:
            print(self.printed)
            self.type("fusee daemon stop --now")
            raise


def test_the_tutorial_for_admins(tmp_path):
    reader = Reader(tmp_path, "php")
    reader.follow("tutorial-cron.md")
    assert "has stopped" in reader.printed


def test_the_tutorial_for_python_developers(tmp_path):
    reader = Reader(tmp_path)
    reader.follow("tutorial-python.md")
    assert "1 passed" in reader.printed
    assert reader.type("fusee logs 3").count("reserving the goods") == 1
