"""Chooses a segment's language and the model that writes it, from the audio and the options alone.

The first candidate decodes every segment. Where its words are in doubt, a model that can is asked to name the
language, and the first candidate that has that language writes the segment.
"""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from tutti.events import Word
from tutti_server.batcher.records import Failure, ModelInfo, Row
from tutti_server.recognition.candidates import candidates, has_language, languages_of, plain_code
from tutti_server.recognition.finals import FinalPlan
from tutti_server.recognition.language import Reading, identified
from tutti_server.recognition.plain import PlainFinal
from tutti_server.recognition.records import Recognized, Settings, Steps, join, seconds

#: Words are in doubt under this mean confidence, or with less than this share of common words among them.
_SURE, _LISTED_SHARE = 0.75, 1 / 3
#: One word, or words in a source that has been speaking another model's language, must be this sure.
_VERY_SURE = 0.9
#: A partial is shown from this confidence: in the source's usual language, and before that is known.
_SHOWN, _SHOWN_FIRST = 0.5, 0.65
#: Fewer words or less speech than this cannot change a source's usual language.
_DECISIVE_WORDS, _DECISIVE_S = 3, 1.0
#: The probability at which a language is reported, and that at which it becomes the source's usual one.
_REPORTED, _DECISIVE = 0.5, 0.9
#: With no model to ask, words are taken for another language's under this confidence. Common words count
#: for some more, and so does a source that has spoken one of the model's languages.
_FOREIGN, _LISTED_WORTH, _USUAL_WORTH = 0.8, 0.4, 0.15
#: A name also gives unsure and unlisted words, or none.
_LONGEST_NAME_S = 2.5
_UNSUPPORTED = (
    "the speech seems to be in a language that {} lacks; serve a model that has it, or set language"
)


class Choice:
    def __init__(self, models: Sequence[ModelInfo], settings: Settings) -> None:
        self._models, self._settings = models, settings
        self._candidates = candidates(models, settings)
        self.first = first = models[self._candidates[0]]
        #: A row for the first candidate, but for its audio.
        self.template = Row(
            np.zeros(0, np.float32),
            settings.language,
            settings.hint,
            expect=settings.expect,
            languages=settings.languages,
            model=self._candidates[0],
        )
        allowed = [index for index, model in enumerate(models) if settings.model in (None, model.name)]
        self._identifier = next((index for index in allowed if models[index].identifies_language), None)
        self._translator = next((index for index in allowed if models[index].translates), None)
        self.embedder = next((index for index, model in enumerate(models) if model.embeds_speakers), 0)
        wanted = set(map(plain_code, settings.languages))
        self._own = [code for code in languages_of([first]) if code in wanted or not wanted]
        #: The language, where there is nothing to choose.
        only = settings.languages or (() if len(self._candidates) > 1 else tuple(first.languages))
        self._fixed = settings.language or (only[0] if len(only) == 1 else None)
        if settings.languages:
            self.template = replace(self.template, language=self._fixed)

    def may_show(self, words: Sequence[Word], last: Recognized) -> bool:
        """Whether a partial's words are likely to have been said, and not made of another language."""
        if self._fixed or self.first.identifies_language or not self._own or not words:
            return True
        confidence, usual = fmean(word.confidence for word in words), self._usual(last)
        if usual in self._own:
            return confidence >= _SHOWN
        if usual:
            return confidence >= _VERY_SURE and len(words) >= _DECISIVE_WORDS
        return confidence >= (_SHOWN_FIRST if len(words) > 1 else _VERY_SURE)

    def settle(self, plan: FinalPlan, first: Recognized, last: Recognized) -> Steps[Recognized]:
        """The segment as the right model writes it, given what the first candidate made of it."""
        has_text = bool(first.text or first.words)
        if not has_text and (first.no_text != "unrecognized" or _speech_s(plan) < _DECISIVE_S or self._fixed):
            return first
        if plainly := self._outside_the_options(first):
            return replace(first, language=plainly)
        if self._fixed or not self._own:
            return replace(first, language=plain_code(self._fixed) if self._fixed else first.language)
        if self.first.identifies_language:
            return (yield from self._by_sound(plan, first, last))
        return (yield from self._by_words(plan, first, last))

    def translate(self, plan: FinalPlan, final: Recognized, last: Recognized) -> Steps[Recognized]:
        """English speech needs none: its final's own text serves."""
        if not self._settings.translate or final.language == "en" or self._translator is None:
            return final
        known = final.language if final.language in self._models[self._translator].languages else None
        row = replace(plan.own_window(last).row, model=self._translator, task="translate", language=known)
        return replace(final, translation=(yield row).text)

    def _usual(self, last: Recognized) -> str | None:
        allowed = list(map(plain_code, self._settings.languages))
        return last.usual_language if last.usual_language in allowed or not allowed else None

    def _outside_the_options(self, first: Recognized) -> str | None:
        """The language of sure words, if the options rule it out. Forcing another would lose them."""
        stated = self._settings.languages or ((self._settings.language,) if self._settings.language else ())
        if not stated or self.first.identifies_language or _confidence(first) < _VERY_SURE:
            return None
        reading = Reading.of(first.text or join(first.words), self.first.languages)
        code, probability = reading.likeliest(stated[0])
        is_plain = (
            len(reading.words) >= _DECISIVE_WORDS
            and probability >= _DECISIVE
            and reading.listed_share > 1 / 2
        )
        return code if is_plain and code not in stated else None

    def _by_sound(self, plan: FinalPlan, first: Recognized, last: Recognized) -> Steps[Recognized]:
        if not first.heard_languages:
            return first
        code, probability = identified(first.heard_languages, self._usual(last))
        if code != first.language:
            first = yield from self._written_in(code, plan, last)
        return _named(first, code, probability, is_decisive=_speech_s(plan) >= _DECISIVE_S)

    def _by_words(self, plan: FinalPlan, first: Recognized, last: Recognized) -> Steps[Recognized]:
        usual, reading = self._usual(last), Reading.of(first.text or join(first.words), self._own)
        code, probability = reading.likeliest(usual)
        is_long, is_usual = len(reading.words) >= _DECISIVE_WORDS, usual in (None, *self._own)
        least = _SURE if is_usual and (is_long or usual in (None, code)) else _VERY_SURE
        if _confidence(first) >= least and reading.listed_share >= _LISTED_SHARE and (is_usual or is_long):
            return _named(first, code, probability, is_decisive=is_long)
        is_decisive = _speech_s(plan) >= _DECISIVE_S
        if usual and not is_decisive:
            code, probability = usual, 1.0
        elif self._identifier is not None:
            own = PlainFinal(plan.closed, plan.own_window(last), plan.lead)
            # In its own language it will probably be wanted for the words, and names the language with them.
            heard = yield replace(
                own.window.row, model=self._identifier, task="identify" if is_usual else "transcribe"
            )
            code, probability = identified(heard.languages, usual, reading, _confidence(first))
            if code not in self._own:
                is_written = (
                    heard.text and heard.language == code and self._model_for(code) == self._identifier
                )
                other = yield from own.pick(heard, last) if is_written else self._written_in(code, plan, last)
                # A strong accent can pass for another language, which then gives far less sure words.
                is_clear = dict(heard.languages)[code] >= _DECISIVE
                if is_clear or code == usual or _confidence(other) >= _confidence(first) / 2:
                    return _named(other, code, probability, is_decisive=is_decisive and is_clear)
                code, probability = identified(
                    [each for each in heard.languages if each[0] in self._own], usual, reading
                )
        elif self._is_foreign(plan, first, reading):
            failure = Failure(_UNSUPPORTED.format(self.first.name), "unsupported_language")
            return plan.failed(last, failure)
        if code not in self._own or not reading.is_all_in(code):
            first = yield from self._written_in(code, plan, last)
        return _named(first, code, probability, is_decisive=is_decisive)

    def _is_foreign(self, plan: FinalPlan, first: Recognized, reading: Reading) -> bool:
        listed_share, is_known = reading.listed_share * bool(first.words), bool(first.usual_language)
        least_s = _LONGEST_NAME_S if is_known or not first.words else _DECISIVE_S
        if self._settings.languages or _speech_s(plan) < least_s:
            return False
        return _confidence(first) + _LISTED_WORTH * listed_share + _USUAL_WORTH * is_known < _FOREIGN

    def _model_for(self, code: str) -> int:
        having = (index for index in self._candidates if has_language(self._models[index], code))
        return next(having, self._identifier or 0)

    def _written_in(self, code: str, plan: FinalPlan, last: Recognized) -> Steps[Recognized]:
        model = self._model_for(code)
        if model != self.template.model:
            plan = PlainFinal(plan.closed, plan.own_window(last), plan.lead)
        # The list may name a script as well.
        code = next((each for each in self._settings.languages if plain_code(each) == code), code)
        row = replace(plan.window.row, model=model, language=code)
        plan = replace(plan, window=replace(plan.window, row=row))
        return (yield from plan.pick((yield from plan.decode()), last))


def _speech_s(plan: FinalPlan) -> float:
    return seconds(plan.closed.speech_end_sample - plan.closed.onset_sample)


def _confidence(final: Recognized) -> float:
    return fmean(word.confidence for word in final.words) if final.words else float(bool(final.text))


def _named(final: Recognized, code: str, probability: float, *, is_decisive: bool) -> Recognized:
    if not (final.words or final.text):
        return final
    # A model that wrote the words in a language has committed them to its script.
    language = plain_code(code) if probability >= _REPORTED or final.language else None
    usual = language if is_decisive and probability >= _DECISIVE else final.usual_language
    return replace(final, language=language, usual_language=usual)
