"""How streams grow with model replicas, and what the hop to a replica costs.

    python -m benchmarks.ray_scaling [--batch-s 0.2]

It runs a model that only sleeps on a two-node Ray cluster on this machine, so it measures Tutti and Ray.
"""

import argparse
import asyncio
import os
import time
from contextlib import contextmanager
from dataclasses import replace
from random import Random

import numpy as np

from tests.fakes import pcm, say, words_of
from tests.scaling.nodes import two_nodes
from tests.scaling.tones import Tones, Vad, phrases
from tests.servers import Address, ServerProcess
from tests.wire import END, FINALIZE, chunks, dial, exchange, read_until, text_of
from tutti_server.gateway.cluster.launch import deployed
from tutti_server.gateway.server.plan import Bounds, Plan
from tutti_server.gateway.settings import Settings

#: With a fixed time for a batch and no cap on its rows, one replica could carry any number of streams.
BATCH_ROWS = 2
#: Streams are carried if every word is right, and 95% of finals follow their last word by no more than
#: the pause that ends a segment and the time of this many batches.
PAUSE_S, GOAL_BATCHES = 0.5, 5
PHRASES = 10
MOST_TRIES = 5
PHRASE_S = len(say(phrases(Random(0), 1))) / 16_000
MESSAGE_S = 0.1


@contextmanager
def deployment(cluster, replicas, batch_s):
    settings = Settings(port=0, device="cpu", vad=Vad.LOUDNESS, max_sessions=500, batch_rows=BATCH_ROWS)
    # The cap on rows alone sizes a batch, whatever noise the warm-up timings hold.
    settings = replace(settings, batch_ms=10_000)
    plan = Plan(cluster.address, Bounds(1, 1), Bounds(replicas, replicas), replica_cpus=1)
    with deployed(settings, plan, Tones(batch_s)) as gateways:
        yield Address(gateways.url.remote().result())


async def finals_per_second(server, replicas):
    """With more audio waiting than the replicas can take."""
    while (await server.status())["workers"]["count"] < replicas:
        await asyncio.sleep(0.2)
    audio = pcm(say(phrases(Random(0), 20)))
    await asyncio.gather(*(exchange(server, [audio], partial_ms=0) for _ in range(2 * replicas)))
    # From the middle of the run, when every replica is busy.
    recent = (await server.status())["batches"]["recent"]
    batches = sorted(recent, key=lambda batch: batch["start"])[2 * replicas : -2 * replicas]
    batches = batches[: (len(batches) - 1) // replicas * replicas + 1]
    return sum(len(batch["rows"]) for batch in batches[:-1]) / (batches[-1]["start"] - batches[0]["start"])


async def live_stream(server, seed):
    """The delay of each final from the end of its last word, by the client's clock."""
    random = Random(seed)
    script = phrases(random, PHRASES)
    messages = chunks(pcm(say(script)), round(32_000 * MESSAGE_S))
    await asyncio.sleep(random.uniform(0, PHRASE_S))
    async with dial(server, partial_ms=0) as socket:
        started_at = time.monotonic()

        async def send():
            for index, message in enumerate(messages, 1):
                await asyncio.sleep(started_at + index * MESSAGE_S - time.monotonic())
                await socket.send(message)
            await socket.send(END)

        sending, events, delays_s = asyncio.create_task(send()), [], []
        for _ in range(PHRASES):
            events += await read_until(socket, "final")
            delays_s.append(time.monotonic() - started_at - events[-1]["words"][-1]["end"])
        await sending
    assert text_of(events).split() == words_of(script)
    return delays_s


async def streams_carried(server, replicas, batch_s):
    """Starts from what the throughput allows, since a short run would hide a slowly growing queue."""
    rate = await finals_per_second(server, replicas)
    streams = int(rate * PHRASE_S)
    for _ in range(MOST_TRIES):
        delays_s = await asyncio.gather(*(live_stream(server, seed) for seed in range(streams)))
        p95_s = np.percentile(delays_s, 95)
        print(f"{replicas} replica(s): {rate:.1f} finals/s at most; {streams} streams, p95 {p95_s:.2f} s")
        if p95_s <= PAUSE_S + GOAL_BATCHES * batch_s:
            return streams, rate
        streams -= max(1, streams // 20)
    print("The goal was not met; is the machine busy?")
    return np.nan, rate


async def time_session(server, audio):
    """Milliseconds to open a session, and from `finalize` to the final."""
    started_at = time.perf_counter()
    async with dial(server, partial_ms=0) as socket:
        await read_until(socket, "ready")
        open_s = time.perf_counter() - started_at
        await socket.send(audio)
        while (await read_until(socket, "ack"))[-1]["bytes"] < len(audio):
            pass
        started_at = time.perf_counter()
        await socket.send(FINALIZE)
        await read_until(socket, "final")
        return 1000 * open_s, 1000 * (time.perf_counter() - started_at)


async def compare_hop(plain, on_ray):
    for seconds in (1, 10):
        audio = pcm(say([1] * 3 * seconds))[: 32_000 * seconds]
        # In turns, so that both meet the same machine.
        times = [[await time_session(server, audio) for server in (plain, on_ray)] for _ in range(110)]
        figures = np.percentile(times[10:], [0, 50, 95], axis=0)
        for column, what in enumerate(["open a session", f"final of {seconds} s"]):
            alone, far = (" / ".join(f"{ms:.1f}" for ms in figures[:, side, column]) for side in (0, 1))
            print(f"{what}, best / p50 / p95 ms: one process {alone}, Ray {far}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--batch-s", type=float, default=0.2, help="the time that every batch takes")
    batch_s = parser.parse_args().batch_s
    print(f"{os.cpu_count()} cores; load average {os.getloadavg()[0]:.1f} before the run")
    with two_nodes(cpus_each=3) as cluster:
        carried = []
        for replicas in (1, 4):
            with deployment(cluster, replicas, batch_s) as server:
                carried.append(asyncio.run(streams_carried(server, replicas, batch_s)))
        streams, rate = np.divide(carried[1], carried[0])
        print(f"4 replicas carry {streams:.2f} times the streams of 1, and {rate:.2f} times the finals")
        with deployment(cluster, 1, 0.0) as on_ray, ServerProcess(fake=True) as plain:
            asyncio.run(compare_hop(plain, on_ray))
    print(f"load average {os.getloadavg()[1]:.1f} over the last 5 minutes")


if __name__ == "__main__":
    main()
