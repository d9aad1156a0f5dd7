"""A table, for a terminal or as Markdown."""

from collections.abc import Container
from dataclasses import dataclass


@dataclass
class Table:
    title: str
    head: list[str]
    rows: list[list[str]]
    # The columns that hold text. The others hold numbers, and are set to the right.
    text_columns: Container[int] = (0,)

    def render(self, markdown: bool) -> str:
        lines = [self.head, *self.rows]
        if markdown:
            rule = ["---" if at in self.text_columns else "--:" for at in range(len(self.head))]
            lines.insert(1, rule)
            return f"{self.title}:\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]

        def pad(at: int, cell: str) -> str:
            return cell.ljust(widths[at]) if at in self.text_columns else cell.rjust(widths[at])

        padded = ("  ".join(pad(*cell) for cell in enumerate(line)).rstrip() for line in lines)
        return "\n".join([self.title, *padded, ""])
