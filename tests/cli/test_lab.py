import socket
import sys
from typing import get_args

import pytest

from denge.cli.app import main
from denge.cli.lab import Page
from denge.lab import server
from denge.lab.pages import PAGES


@pytest.fixture
def denge_lab(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["denge", "lab", *arguments])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, capsys.readouterr().err

    return run


def test_listens_on_loopback_and_opens_the_page_asked_for(denge_lab, monkeypatch):
    served = []
    monkeypatch.setattr(
        server, "serve", lambda listener, *rest: served.extend([*listener.getsockname(), *rest])
    )
    assert denge_lab("--port", "0", "--page", "normalisation", "--lang", "tr") == (0, "")
    host, port, address, open_browser = served
    assert (host, address, open_browser) == (
        "127.0.0.1",
        f"http://{host}:{port}/?page=normalisation&lang=tr",
        True,
    )


def test_every_page_can_be_asked_for():
    assert get_args(Page) == tuple(PAGES)


def test_a_busy_port_gets_a_clear_message(denge_lab):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        status, error = denge_lab("--port", str(port))
    assert status == 2
    assert f"Port {port} is in use" in error
    assert "--port" in error


def test_a_missing_extra_gives_the_install_command(denge_lab, monkeypatch):
    monkeypatch.delitem(sys.modules, "denge.lab.server")
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    status, error = denge_lab("--port", "0")
    assert status == 2
    assert 'pip install ".[lab]"' in error
