"""Print each turn of a Twilio call. Usage: python -m tutti.samples.twilio_bridge [URL] [PORT]"""

import asyncio
import base64
import json
import sys
from contextlib import suppress
from typing import Any

from websockets.asyncio.server import ServerConnection, serve
from websockets.exceptions import ConnectionClosed

import tutti


async def bridge(twilio: ServerConnection, url: str) -> None:
    while (message := json.loads(await twilio.recv()))["event"] != "start":
        pass
    start = message["start"]
    # Media Streams always carry 8 kHz mu-law, which Tutti takes as it is.
    options: dict[str, Any] = {"language": "en", "turns": True, "numerals": True, "partial_ms": 0}
    async with tutti.connect(url, encoding="mulaw", sample_rate=8000, **options) as session:
        await asyncio.gather(forward(twilio, session), listen(twilio, session, start))


async def forward(twilio: ServerConnection, session: tutti.Session) -> None:
    with suppress(ConnectionClosed):
        while (message := json.loads(await twilio.recv()))["event"] != "stop":
            if message["event"] == "media" and message["media"]["track"] == "inbound":
                await session.send(base64.b64decode(message["media"]["payload"]))
            elif message["event"] == "dtmf" and message["dtmf"]["digit"] == "#":
                await session.finalize()
    await session.end()


async def listen(twilio: ServerConnection, session: tutti.Session, start: dict[str, str]) -> None:
    async for event in session:
        if isinstance(event, tutti.SpeechStart):
            # Barge-in: Twilio drops whatever audio of the agent's it has not yet played.
            with suppress(ConnectionClosed):
                await twilio.send(json.dumps({"event": "clear", "streamSid": start["streamSid"]}))
        elif isinstance(event, tutti.TurnEnd):
            print(start["callSid"], event.text, flush=True)
        elif isinstance(event, tutti.Error):
            print(start["callSid"], event.message, file=sys.stderr)


async def main(url: str = "ws://127.0.0.1:8000", port: str = "8080") -> None:
    async with serve(lambda twilio: bridge(twilio, url), "127.0.0.1", int(port)) as server:
        print("Waiting for Twilio on port", server.sockets[0].getsockname()[1], flush=True)
        await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
