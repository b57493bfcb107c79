"""Turn the trials' figures into verdicts, and show them as text and as a chart."""

import math
import statistics
from html import escape

HEADING = f"{'row':30}{'figure':15}{'Fusee':>10}{'against':>23}{'ratio':>8}{'target':>9}"
_OWN = ("fusee", "bare", "python")  # yardsticks that are no peers


def judge(row, results):
    """`lead` is above 1 where Fusee is ahead, whichever way the figure points."""

    def median(trial, figure):
        runs = results.get(trial, [])
        if runs and not any("error" in run for run in runs):
            return statistics.median(run[figure] for run in runs)

    ours = median(row.ours, row.figure)
    others = [(median(other, row.their_figure), other.name) for other in row.others]
    theirs = against = ratio = margin = None
    if others and all(value is not None for value, _ in others):
        theirs, against = (max if row.more_is_better else min)(others)
    if ours is not None and theirs:
        ratio = ours / theirs
    held = ratio if row.others else ours
    if held is not None and row.target:
        margin = held / row.target if row.more_is_better else row.target / max(held, 1e-9)
    trials = (row.ours, *row.others)
    broken = any("error" in run for trial in trials for run in results.get(trial, []))
    return {
        "row": row.name,
        "figure": row.figure,
        "fusee": ours,
        "against": against,
        "theirs": theirs,
        "ratio": ratio,
        "lead": ratio and (ratio if row.more_is_better else 1 / ratio),
        "target": row.target
        and f"{'≥' if row.more_is_better else '≤'} {row.target:g}" + ("x" if row.others else ""),
        "verdict": "ERROR" if broken else "" if not margin else "met" if margin >= 1 else "MISSED",
    }


def number(value):
    return "-" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def line(verdict):
    against = f"{verdict['against'] or ''} {number(verdict['theirs'])}"
    return (
        f"{verdict['row']:30}{verdict['figure']:15}{number(verdict['fusee']):>10}{against:>23}"
        f"{number(verdict['ratio']):>8}{verdict['target'] or '-':>9}  {verdict['verdict']}"
    )


def chart(verdicts):
    """One bar for each row against a peer: how many times better Fusee is, on a log scale."""
    shown = [verdict for verdict in verdicts if verdict["lead"] and verdict["against"] not in _OWN]
    even, doubling, height = 230, 80, 58 + 24 * len(shown)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 860 {height}" '
        'font-family="sans-serif" font-size="13" fill="#222">',
        "<title>How many times better Fusee is than the peer of each row</title>",
        '<rect width="100%" height="100%" fill="#fff"/>',
    ]
    for power in range(-1, 7):
        x, colour = even + power * doubling, "#ddd" if power else "#222"
        parts.append(f'<path d="M{x} 34V{height - 12}" stroke="{colour}"/>')
        parts.append(f'<text x="{x}" y="26" text-anchor="middle">{2**power:g}x</text>')
    for index, verdict in enumerate(sorted(shown, key=lambda verdict: -verdict["lead"])):
        y, width = 42 + 24 * index, max(-1, min(6, math.log2(verdict["lead"]))) * doubling
        colour = "#2a7ab0" if width >= 0 else "#d1600a"
        note = f"{verdict['lead']:.2g}x {verdict['against']}"
        parts += [
            f'<text x="12" y="{y + 13}">{escape(verdict["row"])}</text>',
            f'<path d="M{even} {y}h{width:.1f}v17H{even}z" fill="{colour}"/>',
            f'<text x="{even + max(width, 0) + 6:.1f}" y="{y + 13}">{escape(note)}</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
