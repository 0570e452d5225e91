import base64
import json
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import numpy as np
import pytest

from netling.playground.tab import Tab

SERVE = [sys.executable, "-m", "netling", "playground", "--no-browser", "--port"]


class Page:
    """What a browser's page would say to its tab, without the browser or the server."""

    def __init__(self, query=""):
        self.tab = Tab()
        self.opened = self.ask("open", query=query)

    def ask(self, do, **arguments):
        return json.loads(self.tab.answer(json.dumps({"do": do, **arguments})))

    def change(self, **changes):
        return self.ask("change", changes=changes)

    def upload(self, name, content, query="", **reading):
        text = base64.b64encode(content).decode()
        return self.ask("upload", name=name, content=text, reading=reading, query=query)

    def train(self, epochs):
        frame = self.ask("frame")["frame"]
        end = frame["epoch"] + epochs
        while frame["epoch"] < end and not frame["over"]:
            frame = self.ask("frame", epochs=end - frame["epoch"], running=True)["frame"]
        return frame

    def findings(self):
        while (frame := self.ask("frame")["frame"])["diagnosing"]:
            time.sleep(0.02)
        return frame["findings"]


@pytest.fixture
def open_page():
    return Page


@contextmanager
def _serving():
    pytest.importorskip("uvicorn", reason="the extra `playground` is not installed")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*SERVE, "0"], **pipes) as process:
        try:
            process.url = process.stdout.readline().strip()
            process.port = int(process.url.rstrip("/").rpartition(":")[2])
            yield process
        finally:
            process.send_signal(signal.SIGINT)
            process.wait(30)


@pytest.fixture(scope="module")
def server():
    with _serving() as process:
        yield process


@pytest.fixture
def own_server():
    with _serving() as process:
        yield process


@pytest.fixture
def korean_table():
    """Flats, as a Korean Excel saves them. One is dear if it is large, or in 강남."""
    random = np.random.default_rng(0)
    lines = ["면적,지역,<script>,거래일,등급"]
    for _ in range(200):
        area, district = random.integers(20, 140), random.choice(["강남", "노원", "마포"])
        grade = "<b>비쌈</b>" if area + 40 * (district == "강남") > 95 else '쌈"\\'
        floor, day = random.choice(["", *"123456789"]), random.integers(1, 29)
        quoted = grade.replace('"', '""')
        lines.append(f'{area},{district},{floor},2024-03-{day:02},"{quoted}"')
    return "\r\n".join(lines).encode("cp949")
