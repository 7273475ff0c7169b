"""The bounds of segments, which the segmenter finds and the recognizer is given."""

from dataclasses import dataclass

from tutti_server.batcher.records import SAMPLE_RATE

#: A segment ends this long after its speech, unless it is cut sooner.
TAIL = 190 * SAMPLE_RATE // 1000
#: A forced cut falls at least this far before the limit, so that the model can decode past it.
OVERLAP = 1200 * SAMPLE_RATE // 1000


@dataclass(frozen=True)
class Opened:
    segment: int
    start_sample: int
    onset_sample: int


@dataclass(frozen=True)
class Paused:
    """The open segment will be exactly this, unless speech resumes."""

    segment: int
    start_sample: int
    end_sample: int
    speech_end_sample: int


@dataclass(frozen=True)
class Closed:
    segment: int
    start_sample: int
    onset_sample: int
    end_sample: int
    speech_end_sample: int
    reason: str
    doubtful: bool
    #: Later than `end_sample` where the cut was forced, and the speech goes on in the next segment.
    heard_sample: int
    #: A `finalize` fell in loud speech, so the next segment will open at the cut.
    in_word: bool = False
    #: Its speech will be sent to another server.
    handed_over: bool = False


Mark = Opened | Paused | Closed
