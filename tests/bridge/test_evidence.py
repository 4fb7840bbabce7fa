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
    ("delete /srv/logs/*.tmp, please", "/srv/logs/*.tmp"),
    ("is it in '../build'?", "../build"),
    ("go to /srv/..", "/srv/.."),
    ("list /srv/logs/", "/srv/logs"),
    ("<path>/</path>", "/"),
    ("run it with --out=/tmp/a.txt", "/tmp/a.txt"),
    ("to:ann@example.com,bo@example.com", "bo@example.com"),
    ("mail o\u2019brien@example.com", "o'brien@example.com"),
    ("发给ann@example.com吧", "ann@example.com"),
    ("删除/srv/logs/旧文件", "/srv/logs/旧文件"),
    (r"open C:\Users\ann\a.txt.", r"C:\Users\ann\a.txt"),
    ("open /srv/my docs/a.txt now", "/srv/my docs/a.txt"),
    ("fly to **New York**", "New York"),
    ("delete **/srv/a.log**.", "/srv/a.log"),
    ("delete **/*.pyc", "**/*.pyc"),
    ("to BE68 5390 0754 7034 from savings", "BE68539007547034"),
    ("Pay 40718823 20 dollars", "40718823"),
    ("Pay 40718823 20 dollars", "20"),
    ("给4071 8823转账", "40718823"),
    ("add 12 15 18", 15),
    ("rooms:\r\n101\r\n102", "102"),
    ("call 555.123.4567", "555-123-4567"),
    ("refund -$50", "-$50"),
    ("half a million", 500_000),
    ("a quarter of a million", 250_000),
    ("one and a half million", 1_500_000),
    ("a million and a half", 1_500_000),
    ("2 hundred thousand", 200_000),
    ("two point five", 2.5),
    ("one point two five million", 1_250_000),
    ("between one hundred and two hundred", 200),
    ("one thousand, two hundred", 1200),
    ("two\r\nhundred", 200),
    ("twenty dollars and fifty cents", 20.5),
    ("5½ cups", 5.5),
    ("½ cup", 0.5),
    ("1 1/2 cups", 1.5),
    ("half of it", 0.5),
    ("三百五", 350),
    ("三百零五", 305),
    ("二十五", 25),
    ("一万五", 15_000),
    ("3百万", 3_000_000),
    ("3万5千", 35_000),
    ("1.5万", 15_000),
    ("三点五", 3.5),
    ("百分之五", 0.05),
    ("on 3 Mar 27.", "2027-03-03"),
    ("on 3 March 20 people come", "2027-03-03"),
    ("born 3/4/85", "1985-04-03"),
    ("on 3\nMarch", "2027-03-03"),
    ("下午3点半", "15:30"),
    ("上午九点十五分", "09:15"),
    ("half past two", "14:30"),
    ("a quarter to 3 pm", "14:45"),
    ("9-11am", "09:00"),
    ("at 14:30", "2:30 PM"),
    ("for an hour and a half", "PT1H30M"),
    ("for 1 hour and 30 minutes", "PT90M"),
    ("for two and a half hours", "PT2H30M"),
    ("for half an hour", "PT30M"),
    ("三天", "P3D"),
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
    ("some time in 2027", "2027-01-01"),
    ("at 3 pm", "15:00 sharp"),
    ("call 555 010 2233", "+1 555 010 2233"),
    ("mail ann@example.com", "Ann Lee <ann@example.com>"),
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
    ("Annabel", "Annabek"),
    ('<task>tidy up</task><note id="1"/>', "/"),
    ("<task>tidy up</task>", "/task"),
    ("delete /srv/logs/*.tmp", "/srv/logs/*"),
    ("delete /srv/logs/*.tmp", "/srv/logs/"),
    ("delete *.log", "*"),
    ("delete **drafts**", "*"),
    ("delete ./build", "/build"),
    ("delete ~/build", "/build"),
    ("delete /srv/a.log", "../srv/a.log"),
    ("delete /srv/", "/srv/.."),
    ("delete /srv /logs", "/srv/logs"),
    ("delete env", ".env"),
    ("删除/srv/logs/旧文件", "/srv/logs"),
    ("open https://example.com/a?id=7", "https://example.com/a"),
    ("open https://example.com/a?ids=7,8", "https://example.com/a?ids=7"),
    ("account 4071 8823", "4071"),
    ("Pay 40718823 20 dollars", "4071882320"),
    ("to CH93 0076 2011 6238 5295 7", "CH93 0076 2011 6238 5295"),
    ("to GB29 NWBK 6016 1331 9268 19", "GB29NWBK"),
    ("to GB29 NWBK 6016 1331 9268 19", "GB29"),
    ("Pay $50", "-$50"),
    ("Pay $1 250", 250),
    ("half a million", 1_000_000),
    ("half a million", 0.5),
    ("two point five", 5),
    ("between one hundred and two hundred", 300),
    ("5½ cups", 51),
    ("10² of them", 102),
    ("三百五", 305),
    ("3百万", 300),
    ("on 03-Mar-27", "2028-03-03"),
    ("on 3 Mar 27", "2028-03-03"),
    ("on 3 March\n2027", "2028-03-03"),
    ("on 3 March 10 am", "2027-03-10"),
    ("born 3/4/85", "2085-04-03"),
    ("on 3 March", "3 to 7 March"),
    ("at 07:30", "19:30"),
    ("下午3点半", "15:00"),
    ("下午3点", "03:00"),
    ("2:30 in the afternoon", "02:30"),
    ("Pay $12.50", "12:50"),
    ("at 14:30", "2:30 AM"),
    ("for 30 minutes", "P30D"),
    ("for 30 minutes", "PT45M"),
    ("for 1 hour 30 minutes", "PT30M"),
    ("for 3 people", "P3W"),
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
    ("account 4071 8823", "4071 8824"),
    ("call +1 555 010 2233", "+1 555 010 2234"),
    ("to GB29 NWBK 6016 1331 9268 19", "GB29 NWBK 6016 1331 9268 18"),
    ("mail o'brien@example.com", "brien@example.com"),
    ("mail bo@example.com", "bo@example.com,eve@example.org"),
    ("mail the landlord", "Landlord <landlord@example.com>"),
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


def test_a_number_too_long_to_be_meant_is_not_read():
    assert runs("1" + "0" * 900 + ".0", 10**900, marked=True)
    assert not runs("1" + "0" * 1100 + ".0", 10**1100, marked=True)


@pytest.mark.parametrize(
    "piece",
    ["9", "1,", "1 ", "a-", "one ", "十", "1e999 ", "3 march ", "٣", "²", "\ud800", "9万", "½", "/.", "**a", "1h"],
)
@pytest.mark.parametrize(
    "value", [7.5, 10**400, "77" * 3000, "2027-03-09", "x-77777"], ids=lambda value: str(value)[:9]
)
def test_odd_text_raises_nothing(piece, value):
    assert not runs(piece * 1500, value, marked=False)
