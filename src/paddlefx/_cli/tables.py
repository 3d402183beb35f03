"""Tables in plain text."""

from collections.abc import Container, Sequence


def table(rows: Sequence[Sequence[str]], numeric: Container[int] = ()) -> str:
    """The columns in `numeric` are set flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]

    def line(row: Sequence[str]) -> str:
        cells = enumerate(zip(row, widths, strict=True))
        return "  ".join(c.rjust(w) if i in numeric else c.ljust(w) for i, (c, w) in cells).rstrip()

    return "\n".join(map(line, rows))
