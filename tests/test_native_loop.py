import json

import native_loop
import pytest
from openai import OpenAI
from services import Call, ChatCompletions, Responses


@pytest.mark.parametrize(
    ("api", "answer"), [(Responses, native_loop.answer_by_responses), (ChatCompletions, native_loop.answer)]
)
def test_a_table_is_booked_on_either_api(server, monkeypatch, api, answer):
    monkeypatch.setattr("builtins.input", lambda question: "y")
    service = api(Call("book_table", {"at": "19:30", "seats": None}), "Done.")
    service.model(server)
    with OpenAI(base_url=server.url, api_key="unused") as client:
        assert answer(client, "m", "A table, please.") == "Done."
    assert "Booked 2 seats at 19:30 for guest-1." in json.dumps(service.bodies[-1])
