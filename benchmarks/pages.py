"""Writing tables into the marked blocks of docs/figures.md."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path


def markdown(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def cell(value: object) -> str:
        return (
            f"{round(value, 1) + 0:.1f}".replace("-", "−")
            if isinstance(value, float)
            else str(value)
        )

    lines = (header, ["---"] + ["--:"] * (len(header) - 1), *rows)
    return "\n".join(f"| {' | '.join(map(cell, line))} |" for line in lines)


def fill(blocks: dict[str, str]) -> None:
    path = Path(__file__).parents[1] / "docs" / "figures.md"
    marked, text = r"(<!-- ([\w-]+) -->\n).*?(<!-- end -->)", path.read_text(encoding="utf-8")
    path.write_text(
        re.sub(marked, lambda m: f"{m[1]}{blocks[m[2]]}\n{m[3]}", text, flags=re.S),
        encoding="utf-8",
    )
