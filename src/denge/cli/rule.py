"""`denge rule`."""

from typing import Annotated

import typer
from rich.console import Console
from rich.markdown import Markdown
from rich.table import Table


def rule(
    name: Annotated[
        str | None, typer.Argument(help="The rule to explain. Leave it out to list them.")
    ] = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print the manual's page of rules.")] = False,
) -> None:
    """List the rules, or explain one with a wrong and a right example."""
    from denge.diagnosis.catalogue import RULES, rule_named
    from denge.diagnosis.manual import explanation, page

    if markdown:
        print(explanation(rule_named(name)) if name else page())
    elif name:
        Console().print(Markdown(explanation(rule_named(name), alone=True)))
    else:
        table = Table.grid(padding=(0, 2))
        table.add_column(no_wrap=True, style="bold")
        for each in sorted(RULES.values(), key=lambda each: each.name):
            table.add_row(each.name, each.summary)
        Console().print(table)
