"""Draws the manual's state diagram from the table of moves: `make docs`."""

import re
from collections import defaultdict

from fusee.model import states
from support.manual import ROOT

PAGE = ROOT / "docs" / "architecture.md"
_BLOCK = re.compile(r"(?<=<!-- state diagram -->\n).*?(?=<!-- end of state diagram -->)", re.DOTALL)
_GROUPS = {
    **dict.fromkeys(states.WAITING, "waiting"),
    **dict.fromkeys(states.FINISHED, "finished"),
}


def _boxes(group):
    return list(dict.fromkeys(_GROUPS.get(one, states.NAMES[one]) for one in group)) or ["[*]"]


def diagram():
    arrows = defaultdict(list)
    for transition, move in states.MOVES.items():
        for source in _boxes(move.sources):
            for target in _boxes(move.targets):
                if source != target:
                    arrows[source, target].append(transition.value)
    lines = [
        "waiting: scheduled, blocked",
        "finished: done, failed, cancelled",
        *(f"{source} --> {target}: {', '.join(by)}" for (source, target), by in arrows.items()),
    ]
    body = "".join(f"    {line}\n" for line in lines)
    return f"\n```mermaid\nstateDiagram-v2\n{body}```\n\n"


def fresh_page():
    return _BLOCK.sub(diagram(), PAGE.read_text("utf-8"), count=1)


if __name__ == "__main__":
    PAGE.write_text(fresh_page(), "utf-8")
