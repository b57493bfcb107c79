"""Reads what `fusee doctor --json` prints."""

import json


class Report:
    def __init__(self, text):
        self.text = text
        self.findings = json.loads(text)["findings"]

    def all(self, level, check):
        wanted = level, check
        return [one["message"] for one in self.findings if (one["level"], one["check"]) == wanted]

    def one(self, level, check):
        messages = self.all(level, check)
        assert len(messages) == 1, self.text
        return messages[0]
