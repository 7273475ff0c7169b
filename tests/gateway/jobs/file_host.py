"""A web server on loopback, from which audio is fetched."""

import asyncio
from contextlib import asynccontextmanager, closing, suppress


class FileHost:
    """Answers every request with these parts, a moment apart. After a None it says no more."""

    def __init__(self, parts):
        self.parts, self.connections, self.requests = parts, 0, []
        self.hung_up = asyncio.Event()

    async def serve(self, reader, writer):
        self.connections += 1
        with closing(writer), suppress(OSError, asyncio.IncompleteReadError):
            self.requests.append((await reader.readuntil(b"\r\n\r\n")).decode())
            for part in self.parts:
                if part is None:
                    await reader.read()
                    break
                writer.write(part)
                await writer.drain()
                await asyncio.sleep(0.01)
        self.hung_up.set()


def head(status=200, **headers):
    lines = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items())
    return f"HTTP/1.1 {status} \r\n{lines}\r\n".encode()


def whole(data):
    return [head(Content_Length=len(data)), data]


@asynccontextmanager
async def file_host(parts):
    host = FileHost(parts)
    with closing(await asyncio.start_server(host.serve, "127.0.0.1", 0)) as listener:
        host.port = listener.sockets[0].getsockname()[1]
        host.name = f"127.0.0.1:{host.port}"
        host.url = f"http://{host.name}/calls/visit%201.wav?signature=hush"
        yield host
