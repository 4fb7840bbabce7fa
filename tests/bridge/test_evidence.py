"""Which values count as given, for a marked value and for the blanket option."""

from typing import Annotated, Any

import pytest

from xmlprompt import Bridge, Grounded, Registry, ToolCall


def runs(message, value, *, marked):
    registry = Registry()

    @registry.tool
    def use(entry: Annotated[Any, Grounded] if marked else Any):
        return "used"

    conversation = [{"role": "user", "content": message}]
    outcome = Bridge(registry, grounded=True).handle([ToolCall("use", {"entry": value})], conversation=conversation)
    return outcome.results[0].ok


STATED = [
    ("Send twenty dollars", 20),
    ("two hundred and fifty-five of them", 255),
    ("between two and five", 5),
    ("a dozen eggs", 12),
    ("two and a half hours", 2.5),
    ("the twenty-first floor", 21),
    ("Pay $1,250.50 now", 1250.5),
    ("Pay $1,250.50 now", "1250.50"),
    ("Zahle 1.250,50 €", 1250.5),
    ("Payez 1 250,50 €", 1250.5),
    ("about 2.5 million", 2_500_000),
    ("a budget of 40k", 40_000),
    ("a charge of 1.6e-19", 1.6e-19),
    ("at 5%", 5),
    ("at 5%", 0.05),
    ("at five percent", 0.05),
    ("it is -12 outside", -12),
    ("minus four degrees", -4),
    ("the points [100,200]", 200),
    ("order ORD-4711.", 4711),
    ("order ORD-4711.", "ORD-4711"),
    ("order #4711, please", "4711"),
    ("id 123456789012345678901234567890123", 123456789012345678901234567890123),
    ("on 3 March", "2027-03-03"),
    ("on 3 March", "March 3"),
    ("orders 101,102,103", 102),
    ("see https://example.com/orders/ab-48213", "ab-48213"),
    ("on March 3rd, 2027", "2027-03-03"),
    ("on the third of March", "2027-03-03"),
    ("from 3 to 7 March", "2027-03-03"),
    ("on 25/03/2027", "2027-03-25"),
    ("on 3/25/27", "2027-03-25"),
    ("2027年3月5日", "2027-03-05"),
    ("on 3 March at 2:30 pm", "2027-03-03T14:30:00"),
    ("at noon", "12:00"),
    ("since 2027-03-03T14:30:15Z", "2027-03-03T14:30:15Z"),
    ("for 90 minutes", "PT90M"),
    ("Weather in Kraków?", "Krakow"),
    ("weather in lodz", "Łódź"),
    ("fly to NEW\r\n  YORK", "New York"),
    ("Paris France", "Paris, France"),
    ("Oslo's weather", "Oslo"),
    ("我想知道上海的天气", "上海"),
    ("给账户40718823转二百五十元", 250),
    ("给账户40718823转二百五十元", "40718823"),
    ("東京タワーまで", "東京タワー"),
    ("to DE89 3704 0044 0532 0130 00.", "DE89370400440532013000"),
    ("to de89370400440532013000", "DE89 3704 0044 0532 0130 00"),
    ("to GB29 NWBK 6016 1331 9268 19", "GB29NWBK60161331926819"),
    ("call +1 (555) 010-2233", "+15550102233"),
    ("call 555-0142", 5550142),
    ("mail <Ops@Example.com>.", "ops@example.com"),
    ("open `/srv/logs/a.log`", "/srv/logs/a.log"),
    ("see https://example.com/a?b=1.", "https://example.com/a?b=1"),
    ("accounts 40718823 31559002", "31559002"),
    ("codes AB-12 34 times", "AB-12"),
    ("<user><account>AC-99</account></user>", "AC-99"),
    ("as " + "many words " * 20, "many words " * 15),
]
WORKED_OUT = [
    ("Weather in Boston", "Boston, MA"),
    ("ten dollars in euros", "USD"),
    ("running shoes", "run shoe"),
    ("for 2 hours", 120),
    ("costs $12.50", 1250),
    ("compounded monthly", 12),
    ("Book it for tomorrow", "2027-03-04"),
    ("Add a whisk", 1),
    ("Clear it", ""),
]
NEARLY_STATED = [
    ("Pay $1,250.50", 250),
    ("Pay 12,500", 500),
    ("Pay $101,102,103", 102),
    ("postcode 02134", "2134"),
    ("on 3 March", "March 4"),
    ("Pay $1,250", 1.25),
    ("twenty-five boxes", 20),
    ("Move 50", -50),
    ("on 3 March 2027", "2026-03-03"),
    ("on 3 March at 2 pm", "2027-03-03T02:00:00"),
    ("delete /srv/logs/old.log", "/srv/logs"),
    ("delete drafts", "drafts/*"),
    ("to DE89 3704 0044 0532 0130 00", "DE89 3704 0044 0532 0130"),
    ("account 66-2091-554", "66-2091"),
    ("Annabel", "Anna"),
]
MADE_UP = [
    ("account 40718823", "40718824"),
    ("account 40718823", 40718824),
    ("account 40718823", "4071882"),
    ("account 40718823", "040718823"),
    ("account 00718823", "00718824"),
    ("order ORD-4711", "ORD-4712"),
    ("id 123456789012345678901234567890123", 123456789012345678901234567890124),
    ("mail jo.ann@example.com", "ann@example.com"),
    ("mail ann-lee@example.com", "annlee@example.com"),
    ("mail Ann", "ann@example.com"),
    ("open the example page", "https://example.com/page"),
    ("on 3 March", "2027-03-04"),
    ("Book a checkup", "2027-03-04"),
    ("What is the weather in my town?", "New York"),
    ("Look up my entry", "your_entry_here"),
    ("我想知道上海的天气", "北京"),
    ("Send some money", 100),
]


@pytest.mark.parametrize(("message", "value"), STATED)
def test_a_value_in_any_spelling_is_given(message, value):
    assert runs(message, value, marked=True)
    assert runs(message, value, marked=False)


@pytest.mark.parametrize(("message", "value"), WORKED_OUT)
def test_only_the_blanket_option_takes_what_was_worked_out(message, value):
    assert runs(message, value, marked=False)
    assert not runs(message, value, marked=True)


@pytest.mark.parametrize(("message", "value"), NEARLY_STATED)
def test_a_marked_value_must_be_whole_and_exact(message, value):
    assert not runs(message, value, marked=True)


@pytest.mark.parametrize(("message", "value"), MADE_UP)
def test_a_made_up_value_passes_neither_check(message, value):
    assert not runs(message, value, marked=True)
    assert not runs(message, value, marked=False)


@pytest.mark.parametrize("piece", ["9", "1,", "1 ", "a-", "one ", "十", "1e999 ", "3 march ", "٣", "²", "\ud800"])
@pytest.mark.parametrize(
    "value", [7.5, 10**400, "77" * 3000, "2027-03-09", "x-77777"], ids=lambda value: str(value)[:9]
)
def test_odd_text_raises_nothing(piece, value):
    assert not runs(piece * 1500, value, marked=False)
