"""The Shiny application. Each tab has a session of its own, and sessions share nothing that changes."""

from pathlib import Path
from typing import Any

from shiny import App, Inputs, Outputs, Session, reactive, render
from shiny.ui import Tag, page_html
from starlette.requests import Request

from denge.lab.pages import PAGES, SHINY_SCRIPTS, locate, page
from denge.lab.playground.session import connect_training
from denge.lab.texts import Texts
from denge.lab.widget import Widget


def create_app() -> App:
    return App(_page_for, _start_session, static_assets={"/static": Path(__file__).with_name("static")})


def _page_for(request: Request) -> Any:
    return page_html(page(*locate(request.url.query)), deps_replace_pattern=SHINY_SCRIPTS)


def _start_session(inputs: Inputs, outputs: Outputs, session: Session) -> None:
    with reactive.isolate():
        name, language = locate(session.clientdata.url_search())
    texts = Texts(language)

    def connect(widget: Widget) -> None:
        @outputs(id=f"{widget.name}_view", suspend_when_hidden=False)
        @render.ui
        def view() -> Tag:
            return widget.respond(inputs[widget.name](), texts)

    for widget in PAGES[name]:
        connect(widget)
    if name == "playground":
        connect_training(inputs, session, texts)
