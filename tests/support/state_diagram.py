"""Draws the manual's state diagram from the table of moves: `make docs`.

It is an SVG, since a Mermaid diagram would have the site fetch a script.
"""

from collections import defaultdict

from fusee.model import states
from support.manual import ROOT

FILE = ROOT / "docs" / "images" / "moves.svg"
_GROUPS = {
    **dict.fromkeys(states.WAITING, "waiting"),
    **dict.fromkeys(states.FINISHED, "finished"),
}
_BOXES = {  # the centre of each, and the states that it stands for
    "waiting": (190, 50, "scheduled, blocked"),
    "ready": (190, 330, ""),
    "running": (420, 190, ""),
    "finished": (660, 190, "done, failed, cancelled"),
}
_ARROWS = {  # the path of each, and the centre of its label
    (None, "waiting"): ("M20 50H110", 60, 42),
    (None, "ready"): ("M20 330H110", 60, 322),
    ("ready", "waiting"): ("M160 302V78", 100, 194),
    ("waiting", "ready"): ("M190 78V302", 222, 194),
    ("ready", "running"): ("M270 312H400V218", 335, 304),
    ("running", "waiting"): ("M400 162V68H270", 335, 86),
    ("running", "ready"): ("M340 205L240 302", 335, 266),
    ("running", "finished"): ("M500 190H580", 538, 182),
    ("waiting", "finished"): ("M270 50H630V162", 520, 68),
    ("ready", "finished"): ("M270 330H630V218", 520, 322),
    ("finished", "waiting"): ("M690 162V32H270", 520, 24),
    ("finished", "ready"): ("M690 218V348H270", 520, 366),
    ("finished", None): ("M740 190H810", 775, 182),
}
_START = """\
<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 830 380" font-family="sans-serif" \
font-size="14" text-anchor="middle" fill="#1f2933">
<marker id="tip" viewBox="0 0 8 8" refX="8" refY="4" markerWidth="7" markerHeight="7" \
orient="auto"><path d="M0 0L8 4L0 8Z" fill="#52606d"/></marker>
<rect width="100%" height="100%" rx="8" fill="#fff"/>
"""


def _boxes(group):
    return list(dict.fromkeys(_GROUPS.get(one, states.NAMES[one]) for one in group)) or [None]


def _moves_between_boxes():
    moves = defaultdict(list)
    for transition, move in states.MOVES.items():
        for source in _boxes(move.sources):
            for target in _boxes(move.targets):
                if source != target:
                    moves[source, target].append(transition.value)
    return moves


def diagram():
    parts = []
    for name, (x, y, members) in _BOXES.items():
        parts += [
            f'<rect x="{x - 80}" y="{y - 28}" width="160" height="56" rx="8" fill="#e6effa" '
            'stroke="#52606d"/>',
            f'<text x="{x}" y="{y - 3 if members else y + 5}" font-weight="bold">{name}</text>',
            f'<text x="{x}" y="{y + 15}" font-size="12">{members}</text>',
        ]
    for ends, moves in _moves_between_boxes().items():
        path, x, y = _ARROWS[ends]
        parts += [
            f'<path d="{path}" fill="none" stroke="#52606d" marker-end="url(#tip)"/>',
            f'<text x="{x}" y="{y}" font-size="13">{", ".join(moves)}</text>',
        ]
    return _START + "\n".join(parts) + "\n</svg>\n"


if __name__ == "__main__":
    FILE.write_text(diagram(), "utf-8")
