"""Tool search in scripts without spaces, and by a tool's name."""

import pytest

from xmlprompt import Bridge, Chat, Registry, Tool, ToolCall
from xmlprompt.models import ScriptedModel


def found(query, described):
    registry = Registry()
    for name, description in described.items():
        registry.add(Tool(lambda: 1, name=name, description=description))
    model = ScriptedModel([ToolCall("search_tools", {"query": query}), "Found."])
    data = Chat(model, Bridge(registry, max_tools=3)).send("Hello.").results[0].data
    return [each["name"] for each in data] if isinstance(data, list) else []


@pytest.mark.parametrize(
    ("query", "wanted", "other"),
    [
        ("ช่วยจองห้องให้หน่อย", "จองห้องประชุม", "พิมพ์รายงานการขาย"),
        ("ຊ່ວຍຈອງຫ້ອງໃຫ້ແດ່", "ຈອງຫ້ອງປະຊຸມ", "ພິມລາຍງານການຂາຍ"),
        ("សូមកក់បន្ទប់ឱ្យខ្ញុំ", "កក់បន្ទប់ប្រជុំ", "បោះពុម្ពរបាយការណ៍លក់"),
        ("အခန်းကြိုတင်မှာပေးပါ", "အစည်းအဝေးအခန်းကြိုတင်မှာရန်", "အရောင်းအစီရင်ခံစာထုတ်ရန်"),
        ("请帮我订一间会议室", "预订会议室", "打印销售报告"),
        ("部屋を予約して", "会議室を予約する", "売上レポートを印刷する"),
    ],
)
def test_words_without_spaces(query, wanted, other):
    assert found(query, {**{f"t{n}": f"{other} {n}" for n in range(9)}, "wanted": wanted})[0] == "wanted"


@pytest.mark.parametrize(
    ("query", "name"),
    [
        ("get_me", "get_me"),
        ("GET_ME", "get_me"),
        ("the `getMe` tool.", "getMe"),
        ("use do.it.", "do.it"),
        ("about", "about"),
    ],
)
def test_an_exact_name_comes_first(query, name):
    others = {f"get_{word}": f"Get a {word}, or use the tool." for word in ("tag", "job", "log", "key")}
    assert found(query, {**others, name: "Show the profile."})[0] == name
