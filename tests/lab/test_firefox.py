"""The main path in Firefox, if installed. Playwright drives only its own build, so this uses BiDi."""

import itertools
import json
import re
import shutil
import subprocess

import pytest
from lab.tab import PATIENCE
from websockets.sync.client import connect

FIREFOX = shutil.which("firefox") or shutil.which("firefox-esr")
HELPERS = """
const until = async (selector, wanted = true) => {
  while (Boolean(document.querySelector(selector)) !== wanted) await new Promise((go) => setTimeout(go, 50));
};
const settle = () => until("[aria-busy=true]", false);
const click = (selector) => (document.querySelector(selector).click(), settle());
const text = (selector) => document.querySelector(selector).innerText;
await settle();
"""


@pytest.fixture
def firefox(lab, tmp_path):
    """Yields a function that opens an address of the lab, runs a script there and returns its text."""
    command = [FIREFOX, "--headless", "--no-remote", "--profile", tmp_path, "--remote-debugging-port", "0"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as browser:
        try:
            address = next(filter(None, (re.search(r"ws://\S+", line) for line in browser.stderr)))[0]
            with connect(f"{address}/session", proxy=None) as socket:
                numbers = itertools.count()

                def send(method, **params):
                    socket.send(json.dumps({"id": next(numbers), "method": method, "params": params}))
                    return json.loads(socket.recv(PATIENCE / 1000))["result"]

                send("session.new", capabilities={})
                tab = {"context": send("browsingContext.create", type="tab")["context"]}

                def run(query, script):
                    send("browsingContext.navigate", url=f"{lab}/?{query}", wait="complete", **tab)
                    code = f"(async () => {{ {HELPERS} {script} }})()"
                    return send("script.evaluate", expression=code, target=tab, awaitPromise=True)["result"][
                        "value"
                    ]

                yield run
        finally:
            browser.terminate()


@pytest.mark.skipif(FIREFOX is None, reason="needs Firefox")
def test_a_lesson_and_the_playground_work_in_firefox(firefox):
    script = 'await click("#signal button[value=relu_he]"); return location.search + text("#signal_view");'
    lesson = firefox("page=initialisation", script)
    assert "signal.activation=relu" in lesson and "0.7642" in lesson

    script = """await click("#training button[value=fix]");
    await until(".run.fixed[data-state=finished]");
    return text("#runs");"""
    runs = firefox("page=playground&lang=tr&playground.depth=10", script)
    assert "Katman: 10" in runs and "şans düzeyinde" in runs and "Ağ öğrendi" in runs
