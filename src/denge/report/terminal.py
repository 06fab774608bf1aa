"""The report in a terminal."""

import io
from typing import TYPE_CHECKING

from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from denge._text import printable
from denge.report import table
from denge.report.finding import Finding

if TYPE_CHECKING:
    from denge.report.report import Report

WIDTH = 100
MOST_ROWS = 20
_STYLES = {"error": "bold red", "warning": "bold yellow", "note": "bold cyan"}


def text(content: str, style: str = "") -> Text:
    """Users' names are neither markup nor control codes."""
    return Text(printable(content), style)


def print_view(console: Console, view: RenderableType) -> None:
    # Not cropped, so that a long line of code stays one line that can be pasted.
    console.print(view, crop=False)


def plain_text(view: RenderableType) -> str:
    buffer = io.StringIO()
    print_view(Console(file=buffer, width=WIDTH, color_system=None, force_jupyter=False), view)
    return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())


def paragraphs(content: str) -> list[RenderableType]:
    """Indented prose, which wraps, and indented code, which does not."""
    return [
        Text(printable(line), "cyan", overflow="ignore", no_wrap=True)
        if line.startswith(" ")
        else Padding(text(line), (0, 0, 0, 2), expand=False)
        for line in content.split("\n")
    ]


def finding_view(finding: Finding) -> RenderableType:
    title = Text.assemble(
        (finding.severity, _STYLES[finding.severity]),
        "  ",
        (finding.rule, "bold"),
        "  ",
        text(finding.origin),
    )
    message = finding.message
    if finding.consequences:
        message += f" It also causes {', '.join(finding.consequences)}."
    return Group(title, *paragraphs(message), *paragraphs(finding.advice))


def report_view(report: "Report") -> RenderableType:
    parts: list[RenderableType] = [
        text(f"{report.model}: {report.verdict}", "bold green" if report.ok else "bold")
    ]
    if report.history:
        parts.append(text(report.history.summary))
    for finding in report.findings:
        parts += ["", finding_view(finding)]
    if report.layers:
        parts += ["", _layer_table(report), Text(table.legend(report), "dim")]
    if report.skipped:
        parts += [
            "",
            Text("Not examined", "bold"),
            *(part for entry in report.skipped for part in paragraphs(str(entry))),
        ]
    return Group(*parts)


def _layer_table(report: "Report") -> Table:
    view = Table(box=None, pad_edge=False, header_style="dim")
    for position, heading in enumerate(table.headings(report)):
        if position == 0:
            view.add_column(heading, overflow="fold")
        else:
            view.add_column(heading, justify="right" if position > 2 else "left", no_wrap=True, max_width=16)
    marked = table.first_findings(report.findings)
    previous = -1
    for index in table.rows_to_show(report.layers, report.findings, MOST_ROWS):
        if index > previous + 1:
            view.add_row(f"… {index - previous - 1} more", style="dim")
        layer = report.layers[index]
        style = _STYLES[marked[layer.path].severity] if layer.path in marked else ""
        view.add_row(*map(text, table.cells(report, layer)), style=style)
        previous = index
    return view
