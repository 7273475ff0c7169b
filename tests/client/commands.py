"""Runs the `tutti` command."""

import asyncio
from asyncio.subprocess import DEVNULL, PIPE

from tests.servers import TUTTI


async def start(*arguments, **streams):
    return await asyncio.create_subprocess_exec(
        *TUTTI, *arguments, **{"stdin": DEVNULL, "stdout": PIPE, "stderr": PIPE} | streams
    )


async def finish(process, stdin=None):
    out, err = await process.communicate(stdin)
    assert b"Traceback" not in (err or b"")
    return process.returncode, (out or b"").decode(), (err or b"").decode()


async def run(*arguments, stdin=b""):
    return await finish(await start(*arguments, stdin=PIPE), stdin)


async def replay(server, *arguments, **more):
    return await run("replay", "--url", server.url, "--speed", "max", *arguments, **more)
