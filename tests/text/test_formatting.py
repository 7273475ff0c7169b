import re
from dataclasses import replace
from random import Random

import pytest

from benchmarks.numerals import Speaker
from tutti.errors import OptionError
from tutti.events import Word
from tutti_server.batcher.records import ModelInfo
from tutti_server.session.options import Options
from tutti_server.session.parsing import parse_options
from tutti_server.text.formatting import (
    ends_mid_number,
    format_partial,
    format_words,
    trailing_digits,
)
from tutti_server.text.rules.reader import Reader

NUMERALS = Options(language="en", numerals=True)
REDACT = Options(language="en", redact="numbers")
FLUENT = Options(language="en", fillers=False)
EVERY = [
    NUMERALS,
    REDACT,
    FLUENT,
    Options(numerals=True, fillers=False),
    Options(language="fr", numerals=True),
    Options(language="en", numerals=True, fillers=False, redact="numbers"),
]
NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


def said(text):
    return [Word(word, n, n + 1, 1) for n, word in enumerate(text.split())]


def written(text, options=NUMERALS):
    return " ".join(word.word for word in format_words(said(text), options))


def table(text):
    return [[cell.strip() for cell in line.split("|")] for line in text.strip().splitlines()]


#: The written form, then ways in which a model writes the same speech.
FORMS = table("""
    it's 70023. | it's seven, zero, zero, two, three. | it's Seven, zero. Oh, two 3. | it's 70,023.
    70023 | 7-0-0-2-3 | seven double oh two three | 700 23 | seven-oh-oh-two-three | Seven? Zero, 023
    02139 | oh two one three nine | Oh, two, one, three, nine | O 2139 | Oh, two one three nine
    0074442 | double O seven, triple four two | 007, 444, 2 | double 0 7 triple 4 2
    Call 5558675309. | Call (555) 867-5309. | Call 555-867-5309. | Call 555.867.5309. | Call 555, 867, 5309.
    5551234 | 555-1234 | five five five, twelve thirty-four | 555. 1234
    18005551212 | one eight hundred five five five twelve twelve | 1-800-555-1212 | 1 800, 555, twelve twelve
    41111111 | 4,111 1,111 | 4111 1111 | forty-one, eleven, eleven, eleven | 4111-1111
    5000. | five thousand. | 5,000. | 5 thousand. | five, oh, oh, oh.
    105 | a hundred and five | one hundred five | one oh five | One hundred, and five
    1234567 | one million, two hundred thirty-four thousand, five hundred and sixty-seven | 1,234,567
    between 100 and 200 | between one hundred and two hundred | between a hundred and 200
    2.5 million | two point five million | 2 point 5 million | two and a half million
    2 million people | two million people
    3.14 | three point one four | three point fourteen
    by 0.5% | by point five percent | by zero point five per cent | by 0.5 percent | by .5%
    -5 degrees | minus five degrees | minus 5 degrees | negative five degrees
    $135.20. | one hundred and thirty five dollars and twenty cents. | $135 and 20 cents. | 135.20 dollars.
    $5.50 | five dollars fifty | 5 dollars, 50 cents | $5.5
    $2,500 | two thousand five hundred dollars | twenty-five hundred dollars | $2500
    $5,000 | $5 thousand | five thousand dollars
    $2,500 | $2,500.00 | $2.5 thousand
    $2.5 million | two point five million dollars | 2.5 million dollars
    $5.05 | five dollars oh five | five dollars and five cents
    June 9th | June oh nine | June 09
    $1 | one dollar | 1 dollar
    50 cents | fifty cents | $0.50 | 50¢
    £20 or €99 | twenty pounds or ninety nine Euros | 20 pounds or 99 euros
    It weighs 20 pounds | It weighs twenty pounds
    20 pounds. | twenty pounds.
    It costs £5.50 | It costs five pounds fifty
    Enter 1234 pound | Enter one two three four pound
    on June 4th all day | on June fourth all day | on June 4 all day | on june four all day
    March 3rd, 1985. | march third, nineteen eighty five. | March 3, 1985. | March third nineteen eighty-five.
    May 1st, 2005 | May first two thousand and five | may first, twenty oh five
    The 21st of May 2005 | The twenty first of may two thousand five | The twenty-first of May, 2005
    June 2024 | June twenty twenty four
    June 20th, 2020 | June twenty twenty twenty
    in the 1990s | in the nineteen nineties
    the 103rd time, the 2nd floor | the one hundred and third time, the second floor
    at 3:30 PM or so | at three thirty PM or so | at 3.30 p.m. or so | at 3:30pm or so | at 330 p m or so
    10:05 AM. | ten oh five a.m. | 10.05 am. | ten oh five A. M.
    9 AM. Then | nine a.m. Then | 9:00 AM. Then | 9am. Then
    at 3:30 tomorrow | at three thirty tomorrow | at 3.30 tomorrow
    at 7 o'clock | at seven o'clock | at seven o clock
    at 1234 Main Street | at twelve thirty four Main Street
    It is john.smith42@gmail.com. | It is John dot Smith forty two at gmail dot com.
    john.smith42@gmail.com | John.Smith42@Gmail.com | John.Smith42 at gmail.com
    My email is johnsmith@acme.co.uk | My email is John Smith at acme dot co dot uk
    jo_b1@acme.org | J O underscore B one at acme.org
    5. | Five.
    1. | One.
    No, 1. | No, one.
    Press 1 for sales | Press one for sales
    1 or 2 | one or two
    a 25-year-old | a twenty-five-year-old
    a 30 second pause | a thirty second pause
    2, 3 days | two, three days
    10, 20, 30 | ten, twenty, thirty
    1234 | twelve, thirty-four | one two, three four | One two. Three four
    2, 3 or 4 | two, three or four
    In 1990, 25 people left | In nineteen ninety, twenty five people left
    70023. 2 people live there | seven oh oh two three. Two people live there
    70023. One moment | seven oh oh two three. One moment
    70023. Oh, and my name | seven oh oh two three. Oh, and my name
    Oh, 5. | Oh, five.
    2 $5 bills | two five dollar bills
    which one, 2 or 3? | which one, two or three?
    at one point 2 people left | at one point two people left
    Take 2 500 mg tablets | Take two 500 mg tablets | Take two five hundred mg tablets
    one 10 milligram pill | one ten milligram pill
    one $100 bill | one one hundred dollar bill
    3 12 ounce cans | three twelve ounce cans
    2 5 year old boys | two five year old boys
    about 10 15 minutes | about ten fifteen minutes
    In 2019 15 people left | In twenty nineteen fifteen people left
    the 1992 elections | the nineteen ninety two elections
    360 degrees | three sixty degrees
    105 degrees | one oh five degrees
    room 212 of the hotel | room two twelve of the hotel
    Press 12 pound | Press one two pound
    I have 3. One is broken. | I have three. One is broken.
    In 2019, 250 employees left | In twenty nineteen, two hundred fifty employees left
    Of the 500, 120 were women | Of the five hundred, one hundred twenty were women
    They are 12, 9 and 5 | They are twelve, nine and five
    Call 5551234 if you can | Call 555, 1234 if you can
    Oh 2 of them | Oh two of them
    Oh $5 | Oh five dollars
    In May 2 people left | In May two people left
    It was negative 2 days ago | It was negative two days ago
    another 30 second break | another thirty second break
    We meet at 3:30. | We meet at 3.30. | We meet at three thirty.
    It is $25. | It is 20 five dollars.
    2500 | 2000 five hundred
    25 | 20 five
    born in 1985 | born in 1980 five | born in nineteen. eighty five | born in nineteen, eighty five
    Take 250 milligrams | Take two hundred. fifty milligrams | Take two hundred, fifty milligrams
    Take 250 milligrams | Take 200 fifty milligrams
    It is 200, $50 more | It is two hundred, fifty dollars more
    It is 200. 50 came | It is two hundred. Fifty came
    6.5% | six. point five percent | six point. five percent
    7. 7? | seven. Seven?
    15217? 217. | One five two one seven? Two one seven.
    600. Oh and 90 | six hundred. Oh and ninety
    600 oh and 90 | six hundred oh and ninety
    an alarm for 6:45. | an alarm for six forty-five. | an alarm for 6.45.
    version 2.4.1 | version two point four point one | version 2.4 point one
    7, 15, 1970 | seven, fifteen, nineteen seventy
    07 05 1970 | oh seven oh five nineteen seventy
    9 23 63 | nine twenty-three sixty-three
    5156. | Fifty one fifty six. | 51, 56.
    My PIN is 1234 | My PIN is twelve thirty-four
    120 over 80 | one twenty over eighty
    2 3 4 days | two three four days
    He is 6 2 | He is six two
    the 100th time | the one hundredth time
""")


@pytest.mark.parametrize("forms", FORMS, ids=lambda forms: forms[0])
def test_a_number_has_one_written_form_whichever_way_the_model_wrote_it(forms):
    assert [written(form) for form in forms] == [forms[0]] * len(forms)


def test_words_that_only_look_like_numbers_stay():
    for [text] in table("""
        Which one is it? That one. No one knows. One of them, one day, one by one.
        Wait a second. First of all, one second. At first I ate a third, then two thirds.
        Oh well. Oh, I see. Oh. Please double check the triple A rating, that's the point.
        My name is Kowalski. K O W A L S K I.
        Hundreds came, a few hundred left, half a million stayed, and it was fifty-fifty.
        You may first ask. May one ask which one am I?
        It takes 10-15 minutes, in 2020-2021, from 2024-06-04, at 192.168.1.1, on the B12.
        Find us at example.com, or look at google.com.
        Shop at walmart.com, where it is sold at amazon.com prices.
        We expect two or three hundred, 2 or 3 thousand, or five to ten thousand dollars.
        She won by one hundredth of a second, or a thousandth.
        We split it fifty fifty, are open twenty four seven, and charge nine ninety nine dollars.
        It was six forty five, on 7-15-70, at four fifty a pound.
        It peaked at 5.25 and fell to around 4.50 or 2500-3750 dollars.
    """):
        assert written(text) == text


def test_a_merged_word_has_the_times_of_its_parts_and_never_joins_two_speakers():
    words = [Word("Forty", 1, 2, 0.9, 0), Word("two.", 3, 4, 0.5, 0), Word("Six.", 5, 6, 0.7, 1)]
    assert format_words(words, NUMERALS) == [Word("42.", 1, 4, 0.5, 0), Word("6.", 5, 6, 0.7, 1)]
    assert format_words(said("three thirty PM"), NUMERALS) == [Word("3:30", 0, 2, 1), Word("PM", 2, 3, 1)]


def test_with_no_language_english_gets_numerals_and_other_languages_keep_their_words():
    options = Options(numerals=True, fillers=False)
    assert written("Um, it is ten dollars.", options) == "It is $10."
    assert written("My email is ann at gmail.com", options) == "My email is ann@gmail.com"
    assert [written(text, options) for text in ("Ten.", "Six, one, one.", "Um, six.")] == [
        "10.",
        "611.",
        "6.",
    ]
    for [text] in table("""
        Ten pan ma 2,500 złotych, a one nie.
        Il a six cents euros, soit 20 euros au second point.
        Er kommt um 5 am Montag, am 3. 4. mit einer Million.
        Um, dois, três. Comprei um carro, o 2 de maio.
    """):
        assert written(text, options) == text


@pytest.mark.parametrize(
    ("language", "text", "expected"),
    table("""
        fr | Un chat a vingt et un ans, le vingt-cinq mai. | Un chat a 21 ans, le 25 mai.
        es | Una casa de mil doscientos euros: uno, dos, tres. | Una casa de 1200 euros: 1, 2, 3.
        de | Ein Hund wird einundzwanzig. | Ein Hund wird 21.
        it | Sei qui da ventitré anni. | Sei qui da 23 anni.
        pt | Cinco. | 5.
        nl | Een huis van tweehonderd jaar. | Een huis van 200 jaar.
        da | En mand på enogtyve. | En mand på 21.
        es | Tiene dos millones, o dos coma cinco millones. | Tiene 2 millones, o 2,5 millones.
        es | Son dos millones trescientos mil. | Son 2300000.
        fr | Vingt pour cent. Soit un million et demi. | 20 pour cent. Soit 1 million et demi.
        pt | Cem euros em trinta segundos. | 100 euros em 30 segundos.
        es | Siete. Siete? Veinte. Cinco. | 7. 7? 20. 5.
    """),
)
def test_other_languages_get_their_cardinals(language, text, expected):
    assert written(text, Options(language=language, numerals=True)) == expected


def test_other_languages_keep_the_words_where_digits_would_change_the_value():
    for language, *texts in table("""
        es | 2 millones | 3 mil | dos o tres mil | cientos de casas | medio millón | una centésima de segundo
        es | dos mil 500 | dos punto cuatro punto uno | tres décimas | unos cuantos mil
        fr | deux ou trois cents | des millions | trois centièmes | quelques cents | 2,5 millions
        de | eine halbe Million | zwei- bis dreihundert | anderthalb Millionen | ein paar tausend
        it | due o tre mila | venti centesimi | un milione e mezzo
        pt | meio milhão | dois ou três mil | um centésimo de segundo
        nl | anderhalf miljoen | twee of driehonderd | een honderdste seconde
        da | en halv million | to eller tre hundrede | et par hundrede
    """):
        for text in texts:
            assert written(text, Options(language=language, numerals=True)) == text


def test_two_digits_are_one_number_where_digits_are_expected():
    assert written("Four, two.") == "4, 2."
    assert written("Four, two.", Options(language="en", numerals=True, expect="digits")) == "42."


@pytest.mark.parametrize(
    ("text", "expected"),
    table("""
        My card is four one, double oh. Triple 7, thanks. | My card is #, thanks.
        Oh well, for you it is oh, two to five for. | Oh well, for you it is #.
        On the twenty-first, the 4th, or the third? | On the #, the #, or the #?
        Take B12 in the sixties, Henry VIII, in ten seconds. | Take # in the #, Henry #, in # seconds.
        It is two hundred and five point six dollars. | It is # dollars.
        Say \uff15, \u0665, ½, \u0441\u0438\u043a\u0441, \u043ene, fíve or fiveohfive. | Say # or #.
        Write to annfortytwo@example.com | Write to #
        It is oh, uh, seven, um, to, uh, six for, um. | It is #, um.
        It is double, uh, oh, you see. | It is #, you see.
        Oh, uh, I see. | Oh, uh, I see.
        My PIN starts with oh | My PIN starts with #
        Double oh, she said. | #, she said.
        Someone often phoned, and I went to double check. | Someone often phoned, and I went to double check.
    """),
)
def test_redaction_leaves_no_number(text, expected):
    assert written(text, REDACT) == expected.replace("#", "[number]")


def test_a_redacted_partial_does_not_show_the_start_of_a_number():
    for start in ("sev", "double", "oh", "twen"):
        assert format_partial(said(f"it is {start}"), 2, REDACT)[0] in ("it is", "it is [number]")


@pytest.mark.parametrize(
    ("language", "text", "expected"),
    table("""
        en | Um, uh, my name is, uh, Ann, um. | My name is Ann.
        en | Well, um, yes. Uh, no, uh? | Well, yes. No?
        en | "Um, fine," he said. Uh. Good. | "Fine," he said. Good.
        en | Um. |
        en | Uh-huh, uh huh, the ER has an umbrella. | Uh-huh, uh huh, the ER has an umbrella.
        de | Äh, er kommt um acht. | Er kommt um acht.
        pt | Um carro. | Um carro.
        fr | Euh, oui. | Oui.
    """),
)
def test_fillers_go_and_the_sentence_is_mended(language, text, expected):
    assert written(text, Options(language=language, fillers=False)) == expected


def test_a_filler_does_not_part_a_number():
    assert written("Four, one, um, two. Uh, six.", Options(numerals=True, fillers=False)) == "4126."


def test_what_cannot_be_honoured_is_refused_by_name():
    many, english = ModelInfo("m", languages=frozenset({"en", "fr", "pl"})), frozenset({"en"})
    for model, query, message in [
        (many, {"redact": "numbers", "language": "fr"}, "redact.*English only"),
        (ModelInfo("own"), {"redact": "numbers"}, "redact.*own cannot"),
        (many, {"numerals": "true", "language": "pl"}, "numerals.*'pl'.*en, fr"),
        (many, {"fillers": "false", "language": "pl"}, "fillers.*'pl'"),
        (replace(many, languages=frozenset({"fr"})), {"numerals": "true"}, "numerals.*no language.*fr"),
    ]:
        with pytest.raises(OptionError, match=message):
            parse_options(query.items(), [model])
    assert parse_options([("numerals", "true"), ("fillers", "false")], [many]).numerals
    assert parse_options([("redact", "numbers")], [replace(many, languages=english)]).redact


def test_the_turn_rule_is_told_of_an_unfinished_number():
    for text, is_open, digits in [
        ("It is seven, oh, double two.", True, 4),
        ("555-1234", True, 7),
        ("four one double", True, 0),
        ("two hundred and", True, 0),
        ("One.", True, 1),
        ("I like that one.", False, 0),
        ("Oh.", False, 0),
        ("five dollars.", False, 0),
        ("", False, 0),
    ]:
        assert (ends_mid_number(said(text)), trailing_digits(said(text))) == (is_open, digits), text


def dictated(random, digits):
    """The digits, as a model might write them."""
    words, at = [], 0
    while at < len(digits):
        digit, size = digits[at], 1
        style = random.choice(["name"] * 6 + ["digit", "oh", "double"])
        word = digit if style == "digit" else NAMES[int(digit)]
        if style == "oh" and digit == "0" and 0 < at < len(digits) - 1:
            word = "oh"
        elif style == "double" and digits[at + 1 : at + 2] == digit:
            word, size = f"double {word}", 2
        words.append(random.choice([str, str.title])(word) + random.choice(["", "", ",", "."]))
        at += size
    return " ".join(words)


def test_a_dictated_string_keeps_every_digit_and_redaction_keeps_none():
    random = Random(1)
    for _ in range(1000):
        digits = "".join(random.choices("00112345678", k=random.choice([5, 7, 9, 11, 15, 16])))
        text = f"It is {dictated(random, digits)}"
        assert written(text).rstrip(",.") == f"It is {digits}", text
        assert written(text, REDACT).rstrip(",.") == "It is [number]", text


def test_every_cardinal_keeps_its_value():
    random = Random(2)
    for _ in range(1000):
        number = int("".join(random.choices("000123456789", k=random.randint(1, 9))))
        if number % 10**6:
            assert written(f"{Speaker(number).words(number)} dollars") == f"${number:,}"


def test_numbers_of_every_kind_and_their_neighbours_keep_their_values_or_their_words():
    speaker = Speaker(3)
    for case in (case for _ in range(40) for case in speaker.cases()):
        may_stay = case.kind in ("fraction", "time or price", "range", "pair")
        output = written(case.text)
        assert case.verdict(output) in ("written", "left" if may_stay else ""), (case.text, output)


VOCABULARY = """one two five nine zero oh oh double twelve twenty forty-two hundred thousand million a
    and point first second fifth dollars cents percent June may of the at PM a.m. dot gmail.com is um uh
    7 42 555-1234 $5 2.5 1985 minus nineties vingt et un cent zebra zebra"""


def babble(random):
    marks = ["", "", "", "", "", ",", "."]
    words = random.choices(VOCABULARY.split(), k=random.randint(1, 9))
    return " ".join(random.choice([str, str, str.capitalize])(word) + random.choice(marks) for word in words)


@pytest.mark.parametrize("options", EVERY)
def test_later_partials_keep_the_stable_prefix_whatever_follows(options):
    random = Random(3)
    for _ in range(300):
        words, stable = said(babble(random)), []
        for settled in range(len(words) + 1):
            heard = words[:settled] + said(babble(random))[: random.randint(0, 4)]
            text, prefix = format_partial(heard, settled, options)
            assert prefix.split()[: len(stable)] == stable, heard
            stable = prefix.split()
            assert text.split()[: len(stable)] == stable, heard
            assert not (options.redact and re.search(rf"\d|\b({'|'.join(NAMES)})\b", text.lower())), heard


def test_a_partial_holds_back_only_what_may_still_change():
    words = said("My zip is seven oh two and I live there now")
    assert format_partial(words[:6], 5, NUMERALS) == ("My zip is 702", "My zip is")
    assert format_partial(words, 10, NUMERALS)[1].startswith("My zip is 702 and I live")


@pytest.mark.parametrize("options", EVERY)
def test_formatting_keeps_other_words_and_the_order_of_time(options):
    random = Random(4)
    for _ in range(500):
        text = babble(random)
        words = format_words(said(text), options)
        times = [time for word in words for time in (word.start, word.end)]
        assert times == sorted(times), text
        if not options.redact:
            assert "".join(word.word for word in words).lower().count("zebra") == text.lower().count("zebra")


@pytest.mark.parametrize("options", EVERY)
def test_formatting_twice_changes_nothing(options):
    random = Random(5)
    for _ in range(300):
        text = ". Then ".join(random.choice(random.choice(FORMS)).rstrip(".?") for _ in range(3))
        for each in (text, babble(random)):
            assert written(written(each, options), options) == written(each, options), each


@pytest.mark.parametrize("word", ["one", "1,", "Oh,", "double", "um", "hundred", "to", "1990,", "un"])
def test_the_work_is_linear_in_the_number_of_words(monkeypatch, word):
    looks, look = [], Reader.__getitem__
    monkeypatch.setattr(Reader, "__getitem__", lambda self, at: looks.append(at) or look(self, at))
    counts = []
    for length in (120, 240):
        looks.clear()
        for options in EVERY[3:]:
            format_words(said(f"{word} " * length), options)
        counts.append(len(looks))
    assert counts[1] < 2.4 * counts[0]
