"""Serving the lab, on loopback only."""

import gc
import socket
import threading
import webbrowser

import torch
import uvicorn
from starlette.middleware.trustedhost import TrustedHostMiddleware

from denge.lab.app import create_app
from denge.lab.playground.job import prepare_workers
from denge.lab.playground.verdict import PLAYGROUND
from denge.lab.texts import Texts


def serve(listener: socket.socket, address: str, open_browser: bool) -> None:
    """Answer on a socket that already listens, until Ctrl+C."""
    torch.set_num_threads(1)  # the lab's networks are too small to gain from more
    prepare_workers()
    PLAYGROUND.respond({"settings": {}}, Texts("en"))  # a first check imports for seconds; no tab should wait
    gc.freeze()  # or collections that walk all of PyTorch's objects would stall a redraw now and then
    # A web page elsewhere can point its own name at this machine; it must get no answer.
    app = TrustedHostMiddleware(create_app(), allowed_hosts=["127.0.0.1", "localhost"])
    print(f"The lab is at {address}  (Ctrl+C stops it)", flush=True)
    if open_browser:
        threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()
    uvicorn.Server(uvicorn.Config(app, log_level="warning", ws_max_size=2**16)).run([listener])
