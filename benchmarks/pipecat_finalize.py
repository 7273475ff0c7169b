"""How much later a Pipecat pipeline gets its final than a native client, from one server in one run.

Start `tutti serve`, make the environment in tests/gateway/dialects/frameworks/requirements.txt, and run from
the repository's root:

    $TUTTI_TEST_FRAMEWORKS -m benchmarks.pipecat_finalize samples/*.flac

Each clip (16 kHz, mono) is one turn, sent in real time and cut 0.2 s after its speech, where Pipecat's VAD
would end the turn. The clock runs from the request to finalize to the text.
The clients take turns going first.
"""

import argparse
import asyncio
import json
import statistics
import time

import soundfile
from websockets.asyncio.client import connect

from tests.gateway.dialects.frameworks.pipecat_call import FRAME_BYTES, RATE, pipecat_call

VAD_STOP_S = 0.2


class Native:
    def __init__(self, socket):
        self._socket = socket
        self.send = socket.send
        self.speech_end_s = 0.0

    async def begin(self):
        pass

    async def finalize(self):
        await self._socket.send('{"type":"finalize"}')
        texts, came_at = [], None
        while (event := json.loads(await self._socket.recv()))["type"] != "finalized":
            if event["type"] == "final":
                texts.append(event["text"])
                came_at = time.perf_counter()
            elif event["type"] == "speech_end":
                self.speech_end_s = event["time"]
        return " ".join(filter(None, texts)), came_at


def dial(url, key):
    # The options that Pipecat's defaults come to.
    headers = {"Authorization": f"Bearer {key}"}
    return connect(f"{url}/v1/stream?language=en", additional_headers=headers, proxy=None, max_queue=None)


async def read_turn(path, url, key):
    audio, rate = soundfile.read(path, dtype="int16")
    if rate != RATE or audio.ndim > 1:
        raise SystemExit(f"{path} is not mono at {RATE} Hz")
    async with dial(url, key) as socket:
        native = Native(socket)
        await native.send(audio.tobytes())
        await native.finalize()
    if not native.speech_end_s:
        raise SystemExit(f"{path} holds no speech")
    return audio[: round((native.speech_end_s + VAD_STOP_S) * RATE)].tobytes()


async def take_turn(client, pcm):
    await client.begin()
    began_at = time.perf_counter()
    for start in range(0, len(pcm), FRAME_BYTES):
        await asyncio.sleep(began_at + (start + FRAME_BYTES) / (2 * RATE) - time.perf_counter())
        await client.send(pcm[start : start + FRAME_BYTES])
    asked_at = time.perf_counter()
    text, came_at = await client.finalize()
    return text, 1000 * (came_at - asked_at)


async def main(clips, url, key, rounds):
    turns = [await read_turn(path, url, key) for path in clips] * rounds
    gaps_ms, same = [], 0
    print("turn  native ms  Pipecat ms  difference")
    async with dial(url, key) as socket, pipecat_call(url, key) as pipecat:
        native = Native(socket)
        for number, pcm in enumerate(turns):
            order = [native, pipecat] if number % 2 else [pipecat, native]
            results = {client: await take_turn(client, pcm) for client in order}
            (native_text, native_ms), (pipecat_text, pipecat_ms) = results[native], results[pipecat]
            gaps_ms.append(pipecat_ms - native_ms)
            same += native_text == pipecat_text
            print(f"{number:4}  {native_ms:9.0f}  {pipecat_ms:10.0f}  {gaps_ms[-1]:+10.0f}", flush=True)
    print(f"Pipecat less native: median {statistics.median(gaps_ms):+.0f} ms, worst {max(gaps_ms):+.0f} ms")
    print(f"the same text in {same} of {len(turns)} turns")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("clips", nargs="+")
    parser.add_argument("--url", default="ws://127.0.0.1:8000", help="a server on 127.0.0.1")
    parser.add_argument("--key", default="none")
    parser.add_argument("--rounds", type=int, default=1)
    asyncio.run(main(**vars(parser.parse_args())))
