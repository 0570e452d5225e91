"""`netling playground`."""

import sys
from contextlib import suppress
from importlib.util import find_spec
from typing import Annotated

from typer import Option

from netling.cli.app import app
from netling.errors import NetlingError, needs_extra


@app.command()
def playground(
    port: Annotated[int, Option(min=0, max=65535, help="0 picks any that is free.")] = 8765,
    browser: Annotated[bool, Option(help="Open the page in the browser.")] = True,
) -> None:
    """Watch a network learn, on a local page in the browser."""
    if not all(map(find_spec, ["starlette", "uvicorn", "websockets"])):
        raise NetlingError(needs_extra("The playground needs a web server", "playground"))
    import threading
    import webbrowser

    from netling.backends.settings import set_threads
    from netling.playground import server

    set_threads(1)  # the networks are tiny, and the browser needs the other cores
    sys.setswitchinterval(0.0002)  # or each NumPy call waits 5 ms while another thread compiles
    with server.listen(port) as listener, suppress(KeyboardInterrupt):
        url = f"http://{server.ADDRESS}:{listener.getsockname()[1]}/"
        print(url, flush=True)
        print("The playground is running at that address. Ctrl-C stops it.", file=sys.stderr)
        if browser:  # opening it may block until the browser is closed
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
        server.server_on(listener).run([listener])
