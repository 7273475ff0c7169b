"""A webhook's receiver on loopback."""

import asyncio
import json
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass


@dataclass
class Post:
    method: str
    target: str
    #: With names in lower case.
    headers: dict
    body: bytes

    def json(self):
        return json.loads(self.body)


class Receiver:
    """Answers with `statuses` in turn, and then with 204. For None it never answers."""

    def __init__(self, statuses):
        self.statuses = list(statuses)
        self.posts = asyncio.Queue()

    async def next(self):
        return await asyncio.wait_for(self.posts.get(), 60)

    async def serve(self, reader, writer):
        with closing(writer), suppress(OSError, asyncio.IncompleteReadError):
            first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
            headers = {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}
            body = await reader.readexactly(int(headers.get("content-length", 0)))
            status = self.statuses.pop(0) if self.statuses else 204
            self.posts.put_nowait(Post(*first.split()[:2], headers, body))
            if status:
                writer.write(b"HTTP/1.1 %d \r\nLocation: /elsewhere\r\nContent-Length: 0\r\n\r\n" % status)
            await reader.read()


@asynccontextmanager
async def receiver(*statuses):
    hook = Receiver(statuses)
    with closing(await asyncio.start_server(hook.serve, "127.0.0.1", 0)) as listener:
        hook.host = f"127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        hook.url = f"http://{hook.host}/hook"
        yield hook
