"""Live callers who keep talking while something is done to the servers."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager
from random import Random

import tutti
from tests.fakes import words_of
from tests.scaling.tones import Speaker, phrases
from tests.servers import until


@asynccontextmanager
async def talking(url, count, **options):
    """The block starts once each has had a final. After it, each must have got every word, once, in order."""
    over = False

    def endless(random):
        while not over:
            yield phrases(random, 1)

    async with AsyncExitStack() as stack:
        speakers = [
            Speaker(await stack.enter_async_context(tutti.connect(url, reconnect_s=180, **options)))
            for _ in range(count)
        ]
        tasks = [asyncio.create_task(each.talk(endless(Random(seed)))) for seed, each in enumerate(speakers)]
        for task in tasks:
            stack.callback(task.cancel)
        await until(lambda: all(each.finals for each in speakers))
        yield speakers
        over = True
        await asyncio.gather(*tasks)
    for speaker in speakers:
        assert_whole(speaker)


def assert_whole(speaker):
    segments = [final.segment for final in speaker.finals]
    assert speaker.errors == []
    assert speaker.words == words_of(speaker.script)
    assert segments == sorted(set(segments))
