"""Rows that print as an aligned table."""

from typing import Any

import numpy as np


class Table(list[dict[str, Any]]):
    """A list of dictionaries with the same keys. `pandas.DataFrame(table)` converts it."""

    def __repr__(self) -> str:
        if not self:
            return "(no rows)"
        lines = [list(map(_cell, self[0])), *([*map(_cell, row.values())] for row in self)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        aligners = [
            str.ljust if isinstance(value, str) else str.rjust for value in self[0].values()
        ]
        return "\n".join(
            "  ".join(
                align(cell, width)
                for align, cell, width in zip(aligners, line, widths, strict=True)
            ).rstrip()
            for line in lines
        )


def _cell(value: Any) -> str:
    if isinstance(value, float | np.floating):
        return f"{value:.4g}"
    # A line break or a terminal escape in a user's name is shown, not obeyed.
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(value))
