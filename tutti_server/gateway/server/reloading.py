"""Keeps a running server's keys and accounts as its config file has them."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

from tutti_server.gateway.server.config import Config, bare_keys, check_keys_differ
from tutti_server.gateway.server.flags import KEY_FLAGS, config_in, keys_in
from tutti_server.gateway.service import Service
from tutti_server.gateway.settings import Settings, StartError

log = logging.getLogger(__name__)

_POLL_S = 0.5


class ConfigFollower:
    def __init__(self, service: Service, path: Path) -> None:
        self._service, self._path = service, path
        #: What was last acted on. Text is the reason that the file is bad.
        self._settled: Config | str | None = None
        self._first_flags: dict[str, str | list[str]] = {}

    async def start(self) -> None:
        """A replica may start long after its settings were read. Raises StartError."""
        config = self._settled = await asyncio.to_thread(config_in, self._path)
        self._first_flags = config.flags
        self._service.take_keys(with_keys_of(config, self._service.settings))

    async def follow(self) -> None:
        stamp = read_stamp = None
        while True:
            await asyncio.sleep(_POLL_S)
            last_stamp, stamp = stamp, await asyncio.to_thread(self._stamp)
            # A file that is still being written can be valid and lack keys, so it must first stay unchanged.
            if stamp == last_stamp and (stamp != read_stamp or not self._service.config_is_valid):
                config = await asyncio.to_thread(self._read)
                if stamp == await asyncio.to_thread(self._stamp):
                    read_stamp = stamp
                    self._settle(config)

    def _stamp(self) -> object:
        try:
            status = self._path.stat()
        except OSError as error:
            return error.errno
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def _read(self) -> Config | str:
        try:
            return config_in(self._path)
        except StartError as error:
            return str(error)
        except Exception as error:
            # Whatever the file holds, the next version of it must still be read.
            return f"{self._path} cannot be used ({type(error).__name__})"

    def _settle(self, config: Config | str) -> None:
        if config == self._settled:
            return
        self._settled = config
        try:
            if isinstance(config, str):
                raise StartError(config)
            self._service.take_keys(with_keys_of(config, self._service.settings))
        except StartError as error:
            self._service.config_is_valid = False
            log.error("the config file is bad, so the old keys stay in force", extra={"cause": str(error)})
            return
        self._service.config_is_valid = True
        log.info("keys reloaded", extra={"accounts": len(config.accounts)})
        names = {*config.flags, *self._first_flags} - set(KEY_FLAGS)
        if changed := sorted(name for name in names if config.flags.get(name) != self._first_flags.get(name)):
            log.warning("these changes in the config file need a restart", extra={"flags": changed})


def with_keys_of(config: Config, settings: Settings) -> Settings:
    """Raises StartError."""
    keys = {name: keys_in(name, config.flags.get(name, [])) for name in KEY_FLAGS}
    keys |= {name: getattr(settings, name) for name in settings.keys_not_from_config}
    # A variable cannot be changed. Its key, once an account's, must not come back when the account drops it.
    bare = bare_keys(keys["api_key"], config.accounts)
    new = replace(settings, accounts=config.accounts, api_key=bare, metrics_key=keys["metrics_key"])
    check_keys_differ(new)
    if (settings.has_keys or new.metrics_key) and not new.has_keys:
        raise StartError("it has no account or api-key, which would open the server to all; restart for that")
    return new


@asynccontextmanager
async def following_config(service: Service) -> AsyncIterator[None]:
    """Raises StartError."""
    if not service.settings.config:
        yield
        return
    follower = ConfigFollower(service, service.settings.config)
    await follower.start()
    task = asyncio.create_task(follower.follow())
    try:
        yield
    finally:
        task.cancel()
