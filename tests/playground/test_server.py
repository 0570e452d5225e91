"""The command, as a user starts it. Every connection here goes to that server's own port."""

import gc
import http.client
import json
import signal
import socket
import subprocess
import threading
import time
import weakref
from contextlib import ExitStack, closing

import pytest

from netling.playground.choices import MOST_TABS

client = pytest.importorskip("websockets.sync.client", reason="the extra is not installed")
exceptions = pytest.importorskip("websockets.exceptions")


def get(port, path="/", **headers):
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", path, headers=headers)
        response = connection.getresponse()
        response.read()
        return response


def open_tab(port, host="127.0.0.1:{}", origin="http://127.0.0.1:{}"):
    """`host` only goes into the header."""
    own = socket.create_connection(("127.0.0.1", port))
    address, origin = f"ws://{host.format(port)}/tab", origin and origin.format(port)
    return client.connect(address, sock=own, origin=origin)


def ask(tab, do, **arguments):
    tab.send(json.dumps({"do": do, **arguments}))
    return json.loads(tab.recv(60))


def test_the_page_is_served_on_loopback_under_a_strict_policy(server):
    assert server.url == f"http://127.0.0.1:{server.port}/"
    page = get(server.port, Host=f"localhost:{server.port}")
    assert page.status == 200
    policy = page.getheader("Content-Security-Policy")
    assert policy.startswith("default-src 'none'")
    assert "unsafe" not in policy
    assert get(server.port, "/scripts/main.js").getheader("Content-Type").startswith("text/javas")
    assert get(server.port, "/../server.py").status == 404


@pytest.mark.parametrize(
    ("host", "origin"),
    [
        ("other.test:{}", "http://other.test:{}"),
        ("127.0.0.1.other.test:{}", "http://127.0.0.1:{}"),
        ("127.0.0.1:{}", "http://other.test"),
        ("127.0.0.1:{}", "http://127.0.0.1:1"),
        ("127.0.0.1:{}", "null"),
    ],
)
def test_other_hosts_and_origins_are_refused(server, host, origin):
    port = server.port
    assert get(port, Host=host.format(port), Origin=origin.format(port)).status == 403
    with pytest.raises(exceptions.InvalidStatus, match="403"), open_tab(port, host, origin):
        pass


def test_a_socket_has_to_name_its_origin(server):
    with pytest.raises(exceptions.InvalidStatus, match="403"), open_tab(server.port, origin=None):
        pass


def test_nonsense_is_answered_and_nothing_comes_unasked(server):
    with open_tab(server.port) as tab:
        for nonsense in "{", b"\xff":
            tab.send(nonsense)
            assert "malformed" in json.loads(tab.recv(60))["error"]
        assert ask(tab, "frame", epochs=1, running=True)["frame"]["epoch"] == 1
        with pytest.raises(TimeoutError):
            tab.recv(0.2)
        assert ask(tab, "frame")["frame"]["epoch"] == 1


def test_a_port_in_use_is_named(server):
    second = subprocess.run([*server.args[:-1], str(server.port)], capture_output=True, text=True)
    assert second.returncode == 2
    assert f"port {server.port}: it is in use. Choose another with --port" in second.stderr


def test_tabs_are_limited_and_ctrl_c_ends_them_quietly(own_server):
    with ExitStack() as stack:
        *tabs, extra = [
            stack.enter_context(open_tab(own_server.port)) for _ in range(MOST_TABS + 1)
        ]
        with pytest.raises(exceptions.ConnectionClosed, match="Close one of them"):
            extra.recv(60)
        tabs[0].close()
        assert "frame" in ask(tabs[1], "frame")
        newcomer = stack.enter_context(open_tab(own_server.port))
        assert "frame" in ask(newcomer, "frame")
        newcomer.send(json.dumps({"do": "frame", "epochs": 1}))
        own_server.send_signal(signal.SIGINT)
        _, errors = own_server.communicate(timeout=30)
    assert (own_server.returncode, len(errors.splitlines())) == (0, 1)


@pytest.mark.parametrize("running", [True, False], ids=["running", "diagnosing"])
def test_a_closed_tab_is_freed(running):
    from netling.playground import server, tab

    with server.listen(0) as listener:
        serving = server.server_on(listener)
        thread = threading.Thread(target=serving.run, args=[[listener]])
        thread.start()
        try:
            gc.collect()
            earlier = [each for each in gc.get_objects() if type(each) is tab.Tab]
            with open_tab(listener.getsockname()[1]) as connection:
                ask(connection, "frame", epochs=1, running=running)
                [model] = [
                    weakref.ref(each.experiment.model)
                    for each in gc.get_objects()
                    if type(each) is tab.Tab and each not in earlier
                ]
            deadline = time.monotonic() + 20
            while model() is not None and time.monotonic() < deadline:
                time.sleep(0.01)
            assert model() is None
        finally:
            serving.should_exit = True
            thread.join()
