"""The report in a terminal."""

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from denge.report import table
from denge.report.content import ReportContent
from denge.report.text import SEVERITY_STYLES, paragraphs, text

MOST_ROWS = 20


def report_view(report: ReportContent) -> RenderableType:
    parts: list[RenderableType] = [
        text(f"{report.model}: {report.verdict}", "bold green" if report.ok else "bold")
    ]
    if report.history:
        parts.append(text(report.history.summary))
    for finding in report.findings:
        parts += ["", finding]
    if report.layers:
        parts += ["", _layer_table(report), Text(table.legend(report), "dim")]
    if report.skipped:
        parts += [
            "",
            Text("Not examined", "bold"),
            *(part for entry in report.skipped_by_reason for part in paragraphs(str(entry))),
        ]
    return Group(*parts)


def _layer_table(report: ReportContent) -> Table:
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
        style = SEVERITY_STYLES[marked[layer.path].severity] if layer.path in marked else ""
        view.add_row(*map(text, table.cells(report, layer)), style=style)
        previous = index
    return view
