"""The web server: static files and one WebSocket for each tab, for this computer alone."""

import asyncio
import errno
import gc
import logging
import mimetypes
import socket
from contextlib import suppress
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers, MutableHeaders
from starlette.middleware import Middleware
from starlette.responses import PlainTextResponse
from starlette.routing import Mount, WebSocketRoute
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.types import Message as AsgiMessage
from starlette.websockets import WebSocket, WebSocketClose, WebSocketDisconnect

from netling.errors import InputError
from netling.messages import Message
from netling.playground.choices import MOST_BYTES, MOST_TABS
from netling.playground.tab import Tab

ADDRESS = "127.0.0.1"
_TRY_AGAIN_LATER = 1013
_COLLECTION_DELAYS = 0, 2, 10  # seconds; another thread may still be diagnosing a closed tab's run
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


class OwnPageOnly:
    """Any website can make a browser call a local port, also under a host name of its own."""

    def __init__(self, app: ASGIApp, port: int) -> None:
        self.app = app
        self.hosts = {f"{name}:{port}".removesuffix(":80") for name in (ADDRESS, "localhost")}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: AsgiMessage) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        headers, is_socket = Headers(scope=scope), scope["type"] == "websocket"
        own = f"http://{headers.get('host')}"
        origin = headers.get("origin", None if is_socket else own)  # a visit names no origin
        app = self.app
        if headers.get("host") not in self.hosts or origin != own:
            refusal = "The playground answers only its own page, at the address that it printed."
            app = WebSocketClose() if is_socket else PlainTextResponse(refusal, 403)
        await app(scope, receive, send_with_headers)


def application(port: int) -> Starlette:
    open_tabs: set[int] = set()

    async def serve_tab(connection: WebSocket) -> None:
        await connection.accept()
        if len(open_tabs) >= MOST_TABS:
            reason = f"The playground is in use in {MOST_TABS} other tabs. Close one of them."
            await connection.close(_TRY_AGAIN_LATER, reason)
            return
        open_tabs.add(id(connection))
        try:
            await _converse(connection)
        finally:
            open_tabs.remove(id(connection))
            # A model and its run form a cycle, which an idle server would keep.
            for delay in _COLLECTION_DELAYS:
                asyncio.get_running_loop().call_later(delay, gc.collect)

    mimetypes.add_type("text/javascript", ".js")  # Windows may say otherwise, and modules insist
    files = StaticFiles(directory=Path(__file__).with_name("static"), html=True)
    routes = [WebSocketRoute("/tab", serve_tab), Mount("/", files)]
    return Starlette(routes=routes, middleware=[Middleware(OwnPageOnly, port=port)])


async def _converse(connection: WebSocket) -> None:
    """The next request is read only when the last reply has gone out."""
    tab = await run_in_threadpool(Tab)
    with suppress(WebSocketDisconnect):
        while (message := await connection.receive())["type"] == "websocket.receive":
            reply = await run_in_threadpool(_answer, tab, message.get("text") or "")
            await connection.send_text(reply)


def _answer(tab: Tab, message: str) -> str:
    try:
        return tab.answer(message)
    except Exception:  # a fault of netling's own must not cost the user their run
        logging.getLogger(__name__).exception("A request failed")
        return '{"error": "Something went wrong in netling itself. The terminal has the details."}'


def listen(port: int) -> socket.socket:
    """Port 0 is any that is free."""
    try:
        return socket.create_server((ADDRESS, port))
    except OSError as error:
        why = "it is in use" if error.errno == errno.EADDRINUSE else error.strerror
        advice = Message("Choose another with `port`, or any free one with `port=0`.")
        raise InputError(f"Cannot listen on port {port}: {why}. " + advice) from None


def server_on(listener: socket.socket) -> uvicorn.Server:
    """Start it with `run([listener])`."""
    config = uvicorn.Config(
        application(listener.getsockname()[1]),
        lifespan="off",
        log_level="warning",
        proxy_headers=False,
        ws_max_size=MOST_BYTES * 3 // 2,  # a file travels as text
        ws_per_message_deflate=False,
        timeout_graceful_shutdown=5,
    )
    return uvicorn.Server(config)
