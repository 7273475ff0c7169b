"""Times the search of many hour-long jobs, and the deletion of one.

    python benchmarks/search.py --jobs 10000 --folder /tmp/search

Each job has 9,000 English words, drawn at random by their frequency, and all belong to one key. The full-text
index is the real one, for every job. Segments would take 6 GB, and a search reads only those of the jobs
that it returns, so only those are stored. The folder is built once, and used again if it is there.
"""

import argparse
import json
import sqlite3
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from wordfreq import top_n_list, word_frequency

from tutti.events import Final, Word, to_wire
from tutti_server.gateway.jobs.folder import DATABASE, Folder
from tutti_server.gateway.jobs.search import Index
from tutti_server.gateway.jobs.store import Store
from tutti_server.gateway.settings import Settings

SEGMENTS, SEGMENT_WORDS, WORD_S = 300, 30, 0.4
WORDS = np.array([word for word in top_n_list("en", 30_000) if word.isascii() and word.isalpha()], object)
SHARES = np.cumsum([word_frequency(word, "en") for word in WORDS])
PHRASES = ["insurance", "the", "of the", "credit card", "thank you very much", "xyzzy", "call 77", "the " * 6]
PHRASES.append("the " * 50)
PAGE, LAST = 100, 2**63 - 1


def lines_of(job: int) -> list[str]:
    draws = np.random.default_rng(job).uniform(0, SHARES[-1], (SEGMENTS, SEGMENT_WORDS))
    return [" ".join(line) for line in WORDS[np.searchsorted(SHARES, draws)].tolist()]


def build(path: Path, jobs: int) -> None:
    folder = Folder(path)
    index = Index(folder)
    with folder.transaction():
        for job in range(1, jobs + 1):
            folder.database.execute(
                "INSERT INTO jobs (number, id, owner, state, server, model, name, created_at, finished_at) "
                "VALUES (?1, ?1, '', 'done', '', '', 'call ' || ?1 || '.wav', 1, 1)",
                (job,),
            )
            index.put(job, "\n".join(lines_of(job)) + "\n", list(range(1, SEGMENTS + 1)))
    folder.close()


def store_segments(database: sqlite3.Connection, job: int) -> None:
    if database.execute("SELECT 1 FROM segments WHERE job = ?", (str(job),)).fetchone():
        return
    for segment, text in enumerate(lines_of(job)):
        times = [round((segment * SEGMENT_WORDS + n) * WORD_S, 2) for n in range(SEGMENT_WORDS + 1)]
        words = tuple(Word(word, times[n], times[n + 1], 0.99) for n, word in enumerate(text.split()))
        final = Final(segment=segment, text=text, start=times[0], end=times[-1], words=words, reason="pause")
        database.execute(
            "INSERT INTO segments (job, number, start_s, end_s, event) VALUES (?, ?, ?, ?, ?)",
            (str(job), segment + 1, final.start, final.end, json.dumps(to_wire(final))),
        )


def timed(name: str, call: Callable[[], object]) -> None:
    wall_s, cpu_s = time.perf_counter(), time.process_time()
    call()
    print(
        f"{name:52} {time.process_time() - cpu_s:7.3f} s of CPU, {time.perf_counter() - wall_s:7.3f} s in all"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--jobs", type=int, default=10_000)
    parser.add_argument("--folder", type=Path, required=True)
    flags = parser.parse_args()
    if not flags.folder.exists():
        timed(f"index {flags.jobs} jobs", partial(build, flags.folder, flags.jobs))
    store, database = Store(flags.folder, Settings()), sqlite3.connect(flags.folder / DATABASE)
    print(f"{DATABASE} has {(flags.folder / DATABASE).stat().st_size / 2**20:.0f} MiB")
    for phrase in PHRASES:
        found = store.index.find("", phrase)
        with database:
            for job in sorted(found)[-PAGE:]:
                store_segments(database, job)
        shown = phrase if len(phrase) < 30 else f"{phrase[:20]}... ({len(phrase)} characters)"
        timed(f"{shown!r}, in {len(found)} jobs", partial(store.page, "", None, LAST, PAGE, phrase))
    [oldest] = database.execute("SELECT id FROM jobs ORDER BY number").fetchone()
    timed("delete a job", partial(store.delete, oldest))


if __name__ == "__main__":
    main()
