"""Draws both sides' costs as bars."""

from measure import Cost

PANELS = [("cpu", "CPU seconds", 1), ("wall", "Wall seconds", 1), ("memory", "Peak memory, MiB", 0)]
SIDES = [("lanceflow", "#0969da"), ("pylance + pyarrow", "#afb8c1")]
LEFT, TOP, PANEL, ROW, BAR = 140, 62, 240, 42, 15


def draw(results: dict[str, tuple[Cost, Cost]]) -> str:
    width, height = LEFT + PANEL * len(PANELS), TOP + ROW * len(results)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12">',
        "<title>lanceflow and pylance in each job. Shorter bars are better.</title>",
        f'<rect width="{width}" height="{height}" fill="white"/>',
    ]
    for side, (name, colour) in enumerate(SIDES):
        x = LEFT + 100 * side
        parts.append(f'<rect x="{x}" y="10" width="12" height="12" fill="{colour}"/><text x="{x + 17}" y="20">{name}</text>')
    for row, job in enumerate(results):
        parts.append(f'<text x="{LEFT - 10}" y="{TOP + ROW * row + BAR + 4}" text-anchor="end">{job}</text>')
    for panel, (field, title, digits) in enumerate(PANELS):
        x = LEFT + PANEL * panel
        parts.append(f'<text x="{x}" y="{TOP - 12}" font-weight="bold">{title}</text>')
        most = max(getattr(cost, field) for pair in results.values() for cost in pair)
        for row, pair in enumerate(results.values()):
            for side, cost in enumerate(pair):
                value, y = getattr(cost, field), TOP + ROW * row + BAR * side
                length = (PANEL - 55) * value / most
                parts.append(f'<rect x="{x}" y="{y}" width="{length:.1f}" height="{BAR - 1}" fill="{SIDES[side][1]}"/>')
                parts.append(f'<text x="{x + length + 4:.1f}" y="{y + BAR - 4}">{value:.{digits}f}</text>')
    return "\n".join([*parts, "</svg>\n"])
