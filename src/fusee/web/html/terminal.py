"""Turns a job's output into what a terminal would show: colours, and progress lines redrawn."""

import re
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from rich.ansi import AnsiDecoder
from rich.color import Color, ColorSystem
from rich.style import Style

_CONTROL = re.compile(
    r"\x1b\[(?P<numbers>[0-?]{0,64})[ -/]{0,4}(?P<command>[@-~])"
    r"|\x1b\][^\x07\x1b\n]{0,2048}(?:\x07|\x1b\\)"  # a window's title, or a link's address
    r"|\x1b[()][0-~]|\x1b[78=>]|[\r\n\b\x07]"
)
_FARTHEST_MOVE = 200  # A few bytes must not be able to ask for a huge screen.
_ATTRIBUTES = ("bold", "dim", "italic", "underline")


class Run(NamedTuple):
    """Text that looks alike throughout."""

    text: str
    classes: str  # of the stylesheet


class _Cell(NamedTuple):
    character: str
    classes: str


_BLANK = _Cell(" ", "")


class _Screen:
    def __init__(self) -> None:
        self.lines: list[list[_Cell]] = [[]]
        self._row = self._column = 0
        self._style = Style.null()
        self._classes = ""

    def write(self, text: str) -> None:
        if not text:
            return
        line, start = self.lines[self._row], self._column
        line += [_BLANK] * (start - len(line))
        self._column += len(text)
        cells = {character: _Cell(character, self._classes) for character in set(text)}
        line[start : self._column] = map(cells.__getitem__, text)

    def obey(self, control: re.Match[str]) -> None:
        """What has no meaning for a log, such as hiding the cursor, is dropped."""
        numbers, line = control["numbers"] or "", self.lines[self._row]
        number = min(int(numbers), _FARTHEST_MOVE) if numbers.isdecimal() else 0
        match control["command"] or control[0]:
            case "\n":
                self._row, self._column = self._row + 1, 0
                if self._row == len(self.lines):
                    self.lines.append([])
            case "\r":
                self._column = 0
            case "\b" | "D":
                self._column = max(0, self._column - (number or 1))
            case "C":
                farthest = max(self._column, _FARTHEST_MOVE)
                self._column = min(self._column + (number or 1), farthest)
            case "G":
                self._column = max(0, number - 1)
            case "A":
                self._move_to(self._row - (number or 1))
            case "B":
                self._move_to(self._row + (number or 1))
            case "K" if number == 0:
                del line[self._column :]
            case "K" if number == 2:
                line.clear()
                self._move_to(self._row)
            case "m":
                self._style = _styled(self._style, control[0])
                self._classes = _classes_of(self._style)

    def _move_to(self, row: int) -> None:
        self._row = min(max(0, row), len(self.lines) - 1)
        self._column = min(self._column, _FARTHEST_MOVE)


@lru_cache(maxsize=1024)
def _styled(before: Style, sequence: str) -> Style:
    decoder = AnsiDecoder()
    decoder.style = before
    decoder.decode_line(sequence)
    return decoder.style


@lru_cache(maxsize=1024)
def _classes_of(style: Style) -> str:
    classes = [f"ansi-{name}" for name in _ATTRIBUTES if getattr(style, name)]
    for layer, colour in ("text", style.color), ("back", style.bgcolor):
        if colour and not colour.is_default:
            classes.append(f"ansi-{layer}-{_nearest_of_eight(colour)}")
    return " ".join(classes)


def _nearest_of_eight(colour: Color) -> int:
    """The page's policy allows no style of a span's own, and these are legible in both themes."""
    return (colour.downgrade(ColorSystem.STANDARD).number or 0) % 8


def runs(output: str) -> list[Run]:
    if not re.search(r"[\x1b\b]|\r(?!\n)", output):
        return [Run(output, "")]
    screen, written = _Screen(), 0
    for control in _CONTROL.finditer(output):
        screen.write(output[written : control.start()])
        screen.obey(control)
        written = control.end()
    screen.write(output[written:])
    cells = [cell for line in screen.lines for cell in (*line, _Cell("\n", ""))][:-1]
    return [
        Run("".join(cell.character for cell in alike), classes)
        for classes, alike in groupby(cells, lambda cell: cell.classes)
    ]
