"""Audio that waits for its session: in order, on disk, and bounded."""

import asyncio
import shutil
import threading
from random import Random

import pytest

from tests.wire import chunks
from tutti_server.gateway.access.admission import Admission
from tutti_server.gateway.settings import Limits, Settings
from tutti_server.gateway.streams import spool
from tutti_server.gateway.streams.inbox import Control, ControlMessage, Inbox, InboxFull

MIB = 2**20


class Watched(Inbox):
    def __init__(self, admission=None, owner="", window_bytes=0):
        self.notices = asyncio.Queue()
        super().__init__(admission or Admission(Settings()), owner, window_bytes, self.notices.put_nowait)

    async def next(self, most_bytes):
        while not self.readable:
            assert await self.notices.get() is None
        return self.take(most_bytes)


@pytest.mark.parametrize("seed", range(5))
async def test_audio_and_controls_come_back_in_order_from_memory_and_disk(seed, monkeypatch):
    monkeypatch.setattr(spool, "WRITE_BYTES", 50)
    random, inbox, given, taken = Random(seed), Watched(), [], []
    for step in range(2500):
        if step < 1000 and random.random() < 0.1:
            inbox.put_control(ControlMessage(Control.FINALIZE))
            given.append(Control.FINALIZE)
        elif step < 1000 and random.random() < 0.6:
            inbox.put_audio(data := random.randbytes(random.randint(0, 30)))
            given += data
        elif inbox:
            item = await inbox.next(random.randint(1, 40))
            taken += [item.control] if isinstance(item, ControlMessage) else item
    assert taken == given


async def test_a_backlog_that_never_empties_takes_little_more_disk_than_its_size():
    inbox, data, taken, backlog_bytes = Watched(), Random(0).randbytes(1_000_003) * 60, bytearray(), 20 * MIB
    for message in chunks(data, 333_333):
        inbox.put_audio(message)
        await inbox.spool.wait_for_disk()
        while inbox.waiting_bytes > backlog_bytes:
            taken += await inbox.next(32_000)
        pages = list(inbox.spool._pages._pages) if inbox.spool._pages else []
        assert sum(page.written for page in pages) < 1.5 * backlog_bytes + 5 * MIB and len(pages) < 12
    while inbox:
        taken += await inbox.next(32_000)
    assert taken == data


async def test_a_slow_disk_holds_up_its_writer_and_not_the_event_loop(monkeypatch):
    disk_answers, disk_usage, inbox = threading.Event(), shutil.disk_usage, Watched()
    monkeypatch.setattr(shutil, "disk_usage", lambda path: disk_answers.wait(60) and disk_usage(path))
    for _ in range(5):
        inbox.put_audio(bytes(MIB))
    await asyncio.sleep(0)
    congested = inbox.spool.congested
    disk_answers.set()
    await inbox.spool.wait_for_disk()
    assert (congested, inbox.spool.congested) == (True, False)
    inbox.clear()


async def test_waiting_audio_leaves_the_disks_reserve_alone():
    inbox = Watched(Admission(Settings(limits=Limits(disk_spare_bytes=2**60))))
    inbox.put_audio(bytes(MIB))
    assert "disk is full" in (await inbox.notices.get()).strerror


async def test_the_total_is_shared_among_keys_and_a_client_within_its_window_is_never_refused():
    admission = Admission(Settings(api_key=("a", "b"), limits=Limits(audio_waiting_total_bytes=1000)))
    greedy, again, other = (Watched(admission, owner) for owner in "aab")
    greedy.put_audio(bytes(500))
    with pytest.raises(InboxFull, match="its share"):
        again.put_audio(bytes(1))
    other.put_audio(bytes(500))
    with pytest.raises(InboxFull, match="1000 bytes of audio are waiting"):
        other.put_audio(bytes(1))
    Watched(admission, "a", window_bytes=100).put_audio(bytes(100))
    greedy.clear()
    other.take(400)
    assert admission.waiting_audio.total == 200


async def test_waiting_configures_are_bounded_in_size():
    inbox, message = Watched(), ControlMessage(Control.CONFIGURE, "x" * 400_000)
    inbox.put_control(message)
    inbox.put_control(message)
    with pytest.raises(InboxFull, match="configure"):
        inbox.put_control(message)
    assert inbox.take(1) == message
    inbox.put_control(message)
