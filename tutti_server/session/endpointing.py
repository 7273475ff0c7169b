"""How long a pause must be to end a turn, from what has been said in it."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from tutti.events import Word
from tutti_server.recognition.splice import spelling
from tutti_server.session.options import Options
from tutti_server.text.formatting import ends_mid_number, is_english

#: The share of `turn_max_ms` that a turn waits when it may well go on.
_DOUBTFUL_SHARE = 0.75


class _Statement(NamedTuple):
    """The model puts a stop at any cut, but is less sure of a last word that does not end a sentence."""

    least_confidence: float
    #: After a statement, another often follows.
    wait_ms: int


_ENGLISH_OR_ONE_WORD = _Statement(0.6, 900)
#: Here the model puts a stop at twice as many pauses inside a sentence, and no list of words shows them.
_OTHER_LANGUAGE = _Statement(0.99, 1100)

_SENTENCE_END = re.compile(r"[^.][.!\u3002\uff01][\"'\u201d\u00bb)]*$")
_QUESTION = re.compile(r"[?\uff1f\u037e][\"'\u201d\u00bb)]*$")
_FILLER = re.compile("u+h+m*|um+|ehm|euh|ähm?|öhm?")
# English alone. The model puts a stop after these too, though no sentence ends with them.
_DANGLING = re.compile("an?|the|my|your|our|their|and|but|or|because|if|erm?")
_ANSWER = re.compile("yes|yeah|yep|no|nope|correct")
_CLOSING = re.compile(
    r"(bye|goodbye|thanks|thank you( (very|so) much)?|please|(good|great|nice) (day|night))$"
)
#: Who greets, and perhaps says who they are, goes on to say why they called.
_GREETING = re.compile(
    r"(hi|hello|hey|good (morning|afternoon|evening))( there)?( (my names?|this is)( \w+){1,8})?"
)


def wait_ms(words: Sequence[Word], options: Options) -> int:
    """The pause after which a turn that so far holds `words` is over."""
    return max(options.endpoint_ms, options.turn_min_ms, min(_wanted_ms(words, options), options.turn_max_ms))


def _wanted_ms(words: Sequence[Word], options: Options) -> int:
    last, may_be_english = words[-1], options.language in (None, "en")
    said = " ".join(map(spelling, words[-16:])) if may_be_english else ""
    doubtful_ms = round(_DOUBTFUL_SHARE * options.turn_max_ms)
    if _QUESTION.search(last.word):
        return 0
    if _FILLER.fullmatch(spelling(last)) or (may_be_english and _DANGLING.fullmatch(spelling(last))):
        return options.turn_max_ms
    has_stop = bool(_SENTENCE_END.search(last.word))
    if ends_mid_number(words) or _is_spelled(last, options):
        return doubtful_ms if has_stop else options.turn_max_ms
    if _ANSWER.fullmatch(said) or _CLOSING.search(said):
        return 0
    in_english = options.language == "en" if options.language else is_english(words)
    statement = _ENGLISH_OR_ONE_WORD if in_english or len(words) == 1 else _OTHER_LANGUAGE
    is_over = has_stop and last.confidence >= statement.least_confidence and not _GREETING.fullmatch(said)
    return statement.wait_ms if is_over else doubtful_ms


def _is_spelled(word: Word, options: Options) -> bool:
    return word.word.isupper() and (len(spelling(word)) == 1 or options.expect == "letters")
