"""Draws latencies as bars, each relative to the first peer's."""

from html import escape

COLOURS = ["#d1495b", "#00798c", "#edae49", "#30638e", "#8d96a3", "#66a182"]
WIDTH, LEFT, BAR, GAP, TOP = 720, 110, 11, 10, 56
LONGEST = 5  # Times the first peer's. A longer bar is cut, and its label tells the rest.


def _text(x: float, y: float, words: str, size: int = 12, anchor: str = "start") -> str:
    style = f'font-size="{size}" text-anchor="{anchor}"'
    return f'<text x="{x:.0f}" y="{y}" {style}>{escape(words)}</text>'


def _bar(x: float, y: int, width: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y}" width="{width:.0f}" height="{BAR - 1}" fill="{colour}"/>'


def svg(milliseconds: dict[str, dict[str, float]]) -> str:
    """`milliseconds` is by model and then by peer."""
    peers = list(next(iter(milliseconds.values())))
    parts = [_text(LEFT, 18, f"Latency relative to {peers[0]}'s. Shorter is better.", 14)]
    for index, peer in enumerate(peers):
        x = LEFT + index * (WIDTH - LEFT) / len(peers)
        parts += _bar(x, 30, BAR, COLOURS[index]), _text(x + BAR + 4, 39, peer)
    y, unit = TOP, (WIDTH - LEFT - 100) / LONGEST
    for model, times in milliseconds.items():
        parts.append(_text(LEFT - 8, y + len(peers) * BAR // 2 + 4, model, anchor="end"))
        for peer, colour in zip(peers, COLOURS, strict=False):
            ratio = times[peer] / times[peers[0]]
            width = min(ratio, LONGEST) * unit
            label = f"{ratio:.2f}, {times[peer]:.0f} ms"
            parts += _bar(LEFT, y, width, colour), _text(LEFT + width + 4, y + 9, label, 10)
            y += BAR
        y += GAP
    size = f'width="{WIDTH}" height="{y}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif">'
    return "\n".join([opening, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])
