"""What a source's redaction hides, in finals and in partials. Here a table stands in for the entity model."""

import re
from random import Random

import pytest

from tutti.events import Word
from tutti_server.session.options import Options
from tutti_server.text.formatting import format_partial, format_words
from tutti_server.text.redaction import names
from tutti_server.text.redaction.redactor import Redactor

IDENTIFIERS = Options(language="en", redact=("identifiers",))
NAMES = Options(language="en", redact=("names",))
NUMBERS = Options(language="en", redact=("numbers",))
BOTH = Options(language="en", redact=("identifiers", "names"))


def said(text):
    """A word such as `tree~0.3` has that confidence."""
    parts = [word.partition("~") for word in text.split()]
    return [Word(word, n, n + 1, float(sure or 1)) for n, (word, _, sure) in enumerate(parts)]


def redacted(text, options=IDENTIFIERS, labels=None):
    """A bar parts two finals, and only the first is given the `labels`."""
    redactor, finals = Redactor(options), []
    for index, final in enumerate(text.split("|")):
        words = format_words(redactor.final(said(final), {} if index else labels or {}), options)
        finals.append(" ".join(word.word for word in words))
    return " | ".join(finals).replace("[identifier]", "#")


def lines(text):
    return [line.strip() for line in text.strip().splitlines()]


def cases(text):
    """What stands in braces is hidden."""
    return [(re.sub("[{}]", "", line), re.sub("{.*?}", "#", line)) for line in lines(text)]


@pytest.mark.parametrize(
    ("text", "expected"),
    cases("""
        My card is {four one one one}, | {two, two, double four}. | {Oh seven}. | Thanks.
        It's {five}. | {Five}. | {Five}. | {One}.
        It is {fifty-five} | {twelve}, uh | {nineteen}.
        Okay so {one} | {two}.
        Okay, {oh} | {seven seven double} | {four}.
        You can reach me at {five} | {five five, twelve hundred}.
        Call {415-555-0132} tomorrow, or {(415) 555 0132}.
        It's {one eight hundred, five five five, triple two}, I think.
        The card that ends in {4417} was stolen.
        The one ending {forty-four seventeen} shows a charge.
        My account {12345678} has two cards.
        The code is {42}, I think.
        The security code is {one two three}.
        It expires {oh nine, twenty seven}.
        It expires in {March of 2027}.
        My social is {123-45-6789}.
        It was {five five}, sorry, {six} that I meant.
        It's {4 4 1 7}, fifty dollars please.
        I live at {12} Elm Street, apartment {4B}.
        It's {twelve} elm street.
        it's {42} wallaby way
        It starts with a {four} | {five five}.
        It's a {five} | {five five}.
        How much is on {4417}?
        I closed account {4417} years ago.
        It's {alee99} at the usual place.
        Send it to {221B} Baker Street.
        Send it to {one} Park Avenue.
        I'm at {7} Kings Road.
        It's on {5th} Avenue.
        {Fifty eight oh nine and a half}.
        The postcode is {SW1A 1AA}.
        It's {M5V 2T6}, in the city.
        It's {N one}, | {nine G U}.
        I was born on the {third of May, nineteen seventy}.
        I was born in {1970}, in the north.
        {March third, nineteen twenty-eight}.
        {May second}, | {sixty five}.
        My birthday is in {June}. | The {fourth}.
        Date of birth? | The {first}. | Of {July}.
        It's {7/15/1970}.
        It's {15.07.70}, yes.
        That's {twenty second of the eleventh, eighty}.
        it's {may first nineteen ninety} i think
        It's {ann.lee42@example.com}, thanks.
        Write to {ann dot lee at example dot co dot uk} today.
        It is {ann lee at gmail.com}.
        It's {ann underscore lee seven at yahoo}.
        My email is {annlee}. | {At example} | {dot com}.
        What is your email address? | {Sunny days}. | {At hotmail.com}.
        It's {ann dot lee} | {at example dot org}.
        Sure, it's {Ann. Lee forty two a gmail.com}
        It is spelled | {The as in boy}.
        That's {S M I T H}.
        It's spelled {S-M-I-T-H}, yes.
        It's Smith, {SMITH}, with no title.
        {S}. | {M}. | {I}. | {T H}.
        It is {A N N A}, and {B, double E}.
        It's {B as in boy, D for Delta}.
        It's {alpha bravo seven}, thanks.
        {Tree, five five} | {tu, tu} | {for}.
        {Leroy~0.1 tu, tu} | {five, six, zero}.
        It is {for one five}, | {fine, two two, heaven}.
        {Five, six, bore~0.3} | {Sex}. | {Nine}.
        {Siete}. | {Four four}.
        I want to check my balance. | {1234}.
        i want to pay my bill | {4417}
        Can you transfer me? | {4417}.
        I want to pay my bill, {441712} is the account.
        How much is in my savings? | {4417}.
        How long have you been with us? | Ten years. | Okay. | {4417}.
        Yes, I have. | {Four}. | {Four one one}.
        I lost it last week. | {Twelve}. | {Thirty four}.
        My member ID is {12345K}, apartment {4G}.
        It's {94107} per my bill.
        It's valid until {10 27}.
        {GB29 NWBK 6016 1331}.
        i live at {12} oak lane
        i'm at {10} downing
        it's {twelve} north main
        I'm at {42} on Elm Street.
        We're at {12} The Green.
        It's house {7}, by the church.
        Sure, that's the {3rd} | of {March}.
        My email address is {john} | {smith} | {at gmail} | {dot com}.
        Can I have your email address please? | Yeah, that's {annlee} | {at gmail.com}.
        What's the best email for you? | {Annlee}. | {At gmail.com}.
        My email's {annlee} | {at gmail dot com}.
        What is your email? | Let me check. | {annlee} | {at gmail dot com}
        It's {will good at example dot law}.
        It's Smyth with {a Y}.
        It's {S like Sam, M, Mary}.
        It's {Mc-D-O-N}, or {SM-ITH}.
        It's {J, oh, N, E, S}, or {B, are, you, C, E}.
    """),
)
def test_identifiers_are_hidden_from_their_first_group_on(text, expected):
    assert redacted(text) == expected


@pytest.mark.parametrize(
    "text",
    lines("""
        Can you send me a new one?
        I lost my card. | Can you send me a new one? | Give me one moment. | One second.
        The amount is one hundred and thirty five dollars.
        Your account balance is $1,289.50, and the rate is 4.5%.
        Your checking account balance is eighty nine.
        What is the transfer amount? | Two hundred and fifty.
        I want to transfer 500 from my account.
        That is nine ninety-nine dollars, or twelve dollars and fifty cents.
        It's twenty five dollars fifty.
        The balance on your account is 89, or 1,250.75 in all.
        I have 2,000 in savings, and need a hundred and five transferred. | It's about 150.
        It's 3:30. | See you at a quarter to four.
        I have two accounts, and 3 cards.
        I lost my card two days ago.
        Come at three thirty, or at 4:15 PM, or around ten oh five a.m.
        It began at 7 o'clock, about 30 minutes ago.
        I'm 45. | He was sixty. | She is eighty-two years old, a 45-year-old in her 40s.
        How old are you? | Thirty nine.
        Take two 500 mg tablets three times a day for 7 to 10 days.
        I smoke a pack a day, maybe one or two.
        On a scale of one to ten? Ten being the worst. | Probably a seven. | Like 8 out of 10.
        My temperature was 101.5, and my pressure 120 over 80.
        Oh, two days ago. | Oh, I see. | Oh no.
        It was the first time, on the second floor, and no one came.
        May I ask? It may be in June or so.
        I have type 2 diabetes, and take vitamin D and B12 daily.
        We did an ECG in the ER, and a COVID test. | OK. | I, I think I d I did.
        Look at the website example.com for more.
        Initially it was fine, but I d I don't know.
        You too. | Yes, for sure. | No. | Fine.
        I got an email yesterday about that. | I got your email. | Yesterday it came.
        The amount is. | 135. | I'd like to transfer | one hundred and | thirty five dollars.
        There is a charge on my card for 49.99.
        Your card will arrive in 5 to 7 business days. | Call me back at 3:30.
        My son is 5. | My mom's 72. | My dad died at 65. | I live with two kids.
        I take two Tylenol, and 1000 IU of vitamin D, are you sure?
        I have COPD, yes, COPD. | I need one.
    """),
)
def test_amounts_times_ages_and_doses_stay(text):
    assert redacted(text) == text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Leroy~0.1 tu, tu | five, six", "[number] | [number]"),
        ("Tree, | one, two. | Sure.", "[number], | [number]. | Sure."),
        ("Tree, five six bore~0.3", "[number]"),
        ("I paid for five tickets to go.", "I paid for [number] tickets to go."),
    ],
)
def test_unsure_words_go_with_a_hidden_number(text, expected):
    assert redacted(text, NUMBERS) == expected


def test_kinds_go_together_and_with_numerals():
    options = Options(language="en", numerals=True, redact=("identifiers", "names"))
    text = "I'm Ann Lee at ann at gmail dot com, card four one one one. Send twenty five dollars."
    assert redacted(text, options).endswith("#, card #. Send $25.")
    options = Options(language="en", redact=("identifiers", "numbers"))
    assert redacted("Card 4111, and five dollars.", options) == "Card #, and [number] dollars."


@pytest.mark.parametrize(
    ("text", "labels", "expected"),
    [
        ("Ask Ann Lee, Bo or Ann's son.", "ann lee bo ann's", "Ask [name], [name] or [name] son."),
        ("Ask Brown. | Brown? | it's brown", "brown", "Ask [name]. | [name]? | it's [name]"),
        (
            "Ask Will. | Will you? I will. | Thanks, Will.",
            "will",
            "Ask [name]. | Will you? I will. | Thanks, [name].",
        ),
        ("Ask Lee. | See lee-smith@example.com", "lee", "Ask [name]. | See [name]"),
        ("My name is | um, penny baker. | Hi Penny.", "", "My name is | um, [name]. | Hi [name]."),
        ("This is Hope speaking, for Dr. Rose.", "", "This is [name] speaking, for Dr. [name]."),
        ("i saw john brown there", "john", "i saw [name] there"),
        ("And your surname? | Young. | Perfect.", "", "And your surname? | [name]. | Perfect."),
        ("what is your name | it's mark long", "", "what is your name | it's [name]"),
        ("Your name, please? | Great, thanks.", "", "Your name, please? | Great, thanks."),
        ("i'm from new york", "new york", "i'm from [name]"),
        ("That's L E E.", "", "That's [name]."),
        ("My address is 9 Mill Lane, in forest ranch.", "", "My address is 9 [place], in [place]."),
        ("This is fine. I'm Sorry is a song on Monday.", "", "This is fine. I'm [name] is a song on Monday."),
    ],
)
def test_names_are_hidden_also_where_the_model_misses_them(text, labels, expected):
    assert redacted(text, NAMES, dict.fromkeys(labels.split(), "person")) == expected


def test_a_firm_that_answers_the_telephone_is_no_person():
    labels = dict.fromkeys(["acme", "bank"], "organisation")
    assert redacted("Hello, this is Acme Bank.", NAMES, labels) == "Hello, this is Acme Bank."


def test_a_source_remembers_a_bounded_number_of_names(monkeypatch):
    monkeypatch.setattr(names, "MOST_NAMES", 2)
    labels = dict.fromkeys(["abe", "bea", "cyd"], "person")
    assert redacted("Abe, Bea, Cyd. | Abe? Cyd?", NAMES, labels).endswith("| Abe? [name]?")


@pytest.mark.parametrize(
    ("kind", "entry", "text", "expected"),
    [
        ("numbers", "seven:siete", "It is seven.", "It is [number]."),
        ("numbers", "heaven:7", "It is heaven.", "It is [number]."),
        ("identifiers", "four four:x", "It is four four one.", "It is #."),
        ("identifiers", "the usual:555 0132", "Dial the usual, please.", "Dial #, please."),
        ("identifiers", "card number:thing", "My card number is 42, I think.", "My thing is #, I think."),
        ("names", "ann:the boss", "My name is Ann.", "My name is [name]."),
        ("names", "name:handle", "My name is Ann.", "My handle is [name]."),
        ("names", "the boss:Mr Lee", "Ask the boss today.", "Ask the [name] today."),
    ],
)
def test_a_replacement_reveals_nothing(kind, entry, text, expected):
    assert redacted(text, Options(language="en", redact=(kind,), replace=(entry,))) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("It is 12 comma 34 comma 56 thanks", "It is # thanks"),
        ("It is S comma M comma I comma T period", "It is #."),
        ("My name is ann period | That is all period", "My name is [name]. | That is all."),
    ],
)
def test_a_spoken_mark_parts_no_identifier_and_is_no_name(text, expected):
    options = Options(language="en", redact=("identifiers", "names"), spoken_punctuation=True)
    assert redacted(text, options) == expected


@pytest.mark.parametrize(
    ("before", "typed", "expected"),
    [
        ("Card [identifier], and 2 days.", "Card 2 2 2, and 2 days.", "Card [identifier], and 2 days."),
        ("I will ask [name].", "I will ask Will.", "I will ask [name]."),
        ("Ask [name] now.", "Ask mark brown now.", "Ask [name] now."),
        ("Ask [name] for Advil.", "Ask [name] about Advil.", "Ask [name] about Advil."),
    ],
)
def test_a_correction_is_judged_wherever_its_words_are_new(before, typed, expected):
    words = format_words(Redactor(BOTH).typed(said(typed), said(before)), BOTH)
    assert " ".join(word.word for word in words) == expected


def partials(text, options, lag=2):
    """As the words arrive, with the last `lag` of them unsettled."""
    redactor, words = Redactor(options), said(text)
    return [
        format_partial(*redactor.partial(words[:count], max(0, count - lag)), options)
        for count in range(1, len(words) + 1)
    ]


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("It was maybe 55 and then 512 and so on", r"\d"),
        ("Send it to twelve Mill Lane if you can", "twelve|Mill"),
        ("So it is sunny days at gmail dot com if you like", "sunny|days|gmail"),
        ("Leroy~0.1 tu, five six is what it says", "Leroy|tu|five"),
        (
            "Patricia called, and Will Green was with Oluwaseun in Ohio on that day",
            "Patr|Will|Green|Olu|Ohio",
        ),
        ("hi it's john brown here and i need that", "john|brown"),
        ("Hey,~0.6 two eight is what it says", "Hey"),
        ("I was born in May of that year", "May"),
    ],
)
def test_no_partial_shows_what_is_not_yet_judged(text, secret):
    shown = [each for each, _ in partials(text, BOTH)]
    assert not re.search(secret, " ".join(shown)), shown
    assert shown[-1].split()[-1] in text.split()[-3:]


def test_partials_go_on_past_a_word_that_awaits_the_model():
    text, stable = partials("I took some Tylenol for it and then it was", NAMES)[-1]
    assert (text, stable) == ("I took some [\u2026] for it and then it was", "I took some")


@pytest.mark.parametrize("options", [IDENTIFIERS, NAMES, NUMBERS, BOTH])
def test_later_partials_keep_the_stable_prefix_and_no_text_breaks_a_rule(options):
    vocabulary = """one two oh double twenty hundred first second May may at dot com gmail.com a I B
        my name is card dollars Ann Street in the it was to for tree~0.2 4 555-1234 $5 2.5 1985
        and half email ½ - as"""
    random = Random(1)

    def babble():
        words = random.choices(vocabulary.split(), k=random.randint(1, 9))
        return said(
            " ".join(word + random.choice(["", "", "", ",", "."]) * ("~" not in word) for word in words)
        )

    redactor = Redactor(options)
    for _ in range(150):
        words, stable = babble(), ""
        for settled in range(len(words) + 1):
            heard = words[:settled] + babble()[: random.randint(0, 4)]
            text, prefix = format_partial(*redactor.partial(heard, settled), options)
            assert prefix.startswith(stable) and text.startswith(prefix), heard
            stable = prefix
        redactor.close_segment()
        assert len(redactor.final(words, {})) == len(words)


def test_a_dictated_number_leaves_no_digit_however_it_is_grouped_and_written():
    random = Random(2)
    digits = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
    forms = [
        *digits,
        *digits,
        *"0123456789",
        "oh five",
        "double four",
        "twenty",
        "sixty-two",
        "415",
        "twelve",
    ]
    leads = ["", "It's", "Okay,", "Sure, it is", "My number is", "Yes, that would be", "Let me see."]
    for _ in range(1000):
        text = random.choice(leads)
        for _ in range(random.randint(2, 4)):
            group = random.choices(forms, k=random.randint(1, 4))
            text += "".join(f" {each}{random.choice(['', '', ',', '.'])}" for each in group) + " |"
        assert not re.search(rf"\d|\b({'|'.join(forms)})\b", redacted(text + " Thanks.")), text


def test_speech_in_another_language_is_not_covered_but_a_foreign_name_is():
    redactor = Redactor(BOTH, ["de", "es", "fr", "pl"])
    for text in (
        "Mi número es siete cuatro.",
        "siete cuatro dos",
        "Zamknięcie przeszło.",
        "Los grifos gotean por averías.",
        "Ich heiße Anna und wohne hier.",
    ):
        assert not redactor.covers(said(text), "en")
        assert redactor.partial(said(text), 3) == ([], 0)
    for text in (
        "Juan Carlos de la Cruz.",
        "No, no.",
        "José.",
        "It is a café.",
        "Amlodipine, metformin, ramipril.",
        "4 1 5",
        "R O W N.",
    ):
        assert redactor.covers(said(text))
    assert not redactor.covers(said("Okay."), "zh")
