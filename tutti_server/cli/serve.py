"""`tutti serve`."""

import signal
import sys
from functools import wraps
from typing import Any

from tutti_server.gateway.server.flags import read_flags
from tutti_server.gateway.settings import StartError

INSTALL = 'in the clone, run `pip install ".[cpu]"`, or ".[server]" for a GPU'


@wraps(read_flags, assigned=["__annotations__"])
def serve(**flags: Any) -> None:
    """Run the server."""
    settings, plan = read_flags(**flags)
    try:
        from tutti_server.gateway.server import logs, runner

        if plan:
            from tutti_server.gateway.cluster import launch
    except ModuleNotFoundError as error:
        what, way_out = ("Ray Serve", 'run: pip install ".[ray]"') if plan else ("the server", INSTALL)
        raise StartError(f"{what} is not installed (no {error.name}); {way_out}") from None
    logs.configure_logs()
    if settings.config and sys.platform != "win32":
        # Service managers send it to ask for a reload, which the server does unasked.
        signal.signal(signal.SIGHUP, lambda *_: None)
    if plan:
        launch.run(settings, plan, _announce)
    else:
        runner.serve(settings, _announce)


def _announce(url: str) -> None:
    print(f"Tutti is ready at {url}", flush=True)
