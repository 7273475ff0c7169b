"""`tutti serve`."""

from functools import wraps
from typing import Any

from tutti_server.gateway.server.flags import read_flags
from tutti_server.gateway.server.plan import Plan
from tutti_server.gateway.settings import Settings, StartError

INSTALL = 'in the clone, run `pip install ".[cpu]"`, or ".[server]" for a GPU'


@wraps(read_flags, assigned=["__annotations__"])
def serve(**flags: Any) -> None:
    """Run the server."""
    settings, plan = read_flags(**flags)
    if plan:
        _run_on_ray(settings, plan)
    else:
        _run_here(settings)


def _run_here(settings: Settings) -> None:
    try:
        from tutti_server.gateway.server import logs, runner
    except ModuleNotFoundError as error:
        raise StartError(f"the server is not installed (no {error.name}); {INSTALL}") from None
    logs.configure_logs()
    runner.serve(settings, _announce)


def _run_on_ray(settings: Settings, plan: Plan) -> None:
    try:
        from tutti_server.gateway.cluster import launch
        from tutti_server.gateway.server import logs
    except ModuleNotFoundError as error:
        raise StartError(f'Ray Serve is not installed (no {error.name}); run: pip install ".[ray]"') from None
    logs.configure_logs()
    launch.run(settings, plan, _announce)


def _announce(url: str) -> None:
    print(f"Tutti is ready at {url}", flush=True)
