"""SDKs pointed at loopback, and the protocols with no SDK in between."""

import asyncio
import base64
import io
import json
import wave
from urllib.parse import urlencode

import av
from deepgram import AsyncDeepgramClient, DeepgramClientEnvironment
from openai import AsyncOpenAI
from websockets.asyncio.client import connect

from tests.fakes import pcm, say
from tests.wire import of_type, read_until

FINALIZE, CLOSE, KEEP_ALIVE = ({"type": kind} for kind in ("Finalize", "CloseStream", "KeepAlive"))
COMMIT, CLEAR = ({"type": f"input_audio_buffer.{kind}"} for kind in ("commit", "clear"))
DELTA, COMPLETED, FAILED = (
    f"conversation.item.input_audio_transcription.{kind}" for kind in ("delta", "completed", "failed")
)
RAW = {"encoding": "linear16", "sample_rate": 16_000}


def deepgram_client(server, **key):
    urls = {"base": server.http, "agent_rest": server.http, "production": server.url, "agent": server.url}
    client = AsyncDeepgramClient(environment=DeepgramClientEnvironment(**urls), **(key or {"api_key": "any"}))
    assert all("://127.0.0.1:" in url for url in vars(client._client_wrapper.get_environment()).values())
    return client


def openai_client(server, key="any"):
    client = AsyncOpenAI(
        base_url=f"{server.http}/v1", websocket_base_url=f"{server.url}/v1", api_key=key, max_retries=0
    )
    assert client.base_url.host == "127.0.0.1" and client.websocket_base_url.startswith("ws://127.0.0.1:")
    return client


def checked(message):
    """The SDKs build their objects without looking. This holds one to its declared type."""
    return type(message).model_validate(message.model_dump(exclude_unset=True))


def dial(server, path, socket_options=None, **query):
    url = f"{server.url}{path}?{urlencode(query, doseq=True)}"
    return connect(url, proxy=None, open_timeout=60, max_queue=None, **(socket_options or {}))


async def send(socket, *messages):
    for message in messages:
        await socket.send(json.dumps(message) if isinstance(message, dict) else message)


async def listen(server, *messages, **query):
    """Send Deepgram's route the messages and CloseStream, and return all that it says."""
    async with dial(server, "/v1/listen", **query) as socket:
        reading = asyncio.create_task(read_until(socket))
        await send(socket, *messages, CLOSE)
        return await reading


def finals(messages):
    return [message for message in of_type(messages, "Results") if message["is_final"]]


def best(results):
    return results["channel"]["alternatives"][0]


def transcripts(messages):
    return [best(final)["transcript"] for final in finals(messages)]


def tones(*script, rate=16_000):
    return pcm(say(script, rate))


def g711(clip, law):
    codec = av.CodecContext.create(f"pcm_{law}", "w")
    codec.sample_rate, codec.layout, codec.format = 8000, "mono", "s16"
    with av.open(clip.path) as file:
        return b"".join(bytes(packet) for frame in file.decode(audio=0) for packet in codec.encode(frame))


def append(data):
    return {"type": "input_audio_buffer.append", "audio": base64.b64encode(data).decode()}


def update(**audio_input):
    return {"type": "session.update", "session": {"type": "transcription", "audio": {"input": audio_input}}}


def wav(data, rate=16_000, channels=1):
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((channels, 2, rate, 0, "NONE", ""))
        writer.writeframes(data)
    return file.getvalue()


def record_rows(server):
    """The list that every row given to the tone model from now on joins."""
    rows = []
    server.model.hook = rows.extend
    return rows


def fail_on(server, word):
    def hook(rows):
        if any(word in server.model._hear(row.audio).text.split() for row in rows):
            raise RuntimeError("a fault made by a test")

    server.model.hook = hook
