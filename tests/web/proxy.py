"""A loopback proxy that serves Tutti under a path prefix, and can be cut or pointed elsewhere."""

import asyncio
from contextlib import asynccontextmanager, suppress


class Proxy:
    def __init__(self, target):
        #: While None, connections are dropped.
        self.target = target
        #: While set, what the server says is lost.
        self.deaf = False
        self.http = None
        self._writers = set()

    def cut(self):
        for writer in self._writers:
            writer.transport.abort()
        self.deaf = False

    def go_down(self):
        self.target = None
        self.cut()

    async def carry(self, from_client, to_client):
        writers = [to_client]
        self._writers.add(to_client)
        with suppress(OSError):
            if self.target:
                from_server, to_server = await asyncio.open_connection("127.0.0.1", self.target.port)
                writers.append(to_server)
                await asyncio.gather(
                    _copy(from_client, to_server, lambda data: data.replace(b" /speech/", b" /", 1)),
                    _copy(from_server, to_client, lambda data: b"" if self.deaf else data),
                )
        self._writers.discard(to_client)
        for writer in writers:
            writer.close()


async def _copy(reader, writer, edit):
    with suppress(OSError):
        while data := await reader.read(2**16):
            writer.write(edit(data))
            await writer.drain()
    writer.close()


@asynccontextmanager
async def proxy_to(target):
    proxy = Proxy(target)
    async with await asyncio.start_server(proxy.carry, "127.0.0.1", 0) as listener:
        proxy.http = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}/speech/"
        try:
            yield proxy
        finally:
            proxy.go_down()
