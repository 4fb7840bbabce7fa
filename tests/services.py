"""Stand-ins for the three APIs, which refuse what the real services refuse.

A scripted reply is text, a `Call`, or a list of those. Each one comes with reasoning that must go back unchanged.
"""

import json
import re
from hashlib import sha256
from itertools import count
from typing import Any, NamedTuple

from jsonschema import Draft202012Validator

from xmlprompt.models import AnthropicModel, OpenAIModel, ResponsesModel


class Call(NamedTuple):
    name: str
    arguments: Any = {}
    id: str | None = None


class Refused(Exception):
    pass


def demand(holds, complaint):
    if not holds:
        raise Refused(complaint)


def halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]]


def as_text(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def subschemas(value):
    if isinstance(value, dict):
        yield value
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from subschemas(inner)


class Service:
    def __init__(self, *replies):
        self.replies, self.bodies, self.issued, self.numbers = list(replies), [], [], count(1)

    def model(self, server, **options):
        server.service = self
        return self.model_class("m", base_url=server.url, api_key="key", max_retries=0, **{"native": True, **options})

    def answer(self, body):
        self.bodies.append(body)
        try:
            self.check(body)
        except Refused as complaint:
            return 400, {"error": {"message": str(complaint)}}, (), "end"
        reply = self.replies.pop(0)
        parts = reply if isinstance(reply, list) else [reply]
        text = "".join(part for part in parts if isinstance(part, str))
        calls = [part for part in parts if isinstance(part, Call)]
        calls = [c if c.id is not None else c._replace(id=f"{self.prefix}{next(self.numbers):024}") for c in calls]
        return 200, *self.write(body, text, calls), "end"

    def check_tools(self, tools):
        demand(len({name for name, _ in tools}) == len(tools), "tool names must be unique")
        for name, schema in tools:
            self.check_name(name)
            demand(Draft202012Validator(Draft202012Validator.META_SCHEMA).is_valid(schema), "not draft 2020-12")
            demand(schema.get("type") == "object" and not schema.keys() & {"anyOf", "oneOf", "allOf"}, "bad root")
            demand(all("items" in each for each in subschemas(schema) if each.get("type") == "array"), "no items")

    def check_name(self, name):
        demand(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name), f"illegal name {name!r}")

    def check_calls(self, steps):
        """`steps` has ("call", id, name), ("result", id) and ("other",) in the order of the history."""
        unanswered, seen = set(), set()
        for kind, *details in [*steps, ("other",)]:
            if kind == "call":
                demand(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", details[0]) and details[0] not in seen, "illegal id")
                self.check_name(details[1])
                seen.add(details[0])
                unanswered.add(details[0])
            elif kind == "result":
                demand(details[0] in unanswered, "a result has no call")
                unanswered.remove(details[0])
            else:
                demand(not unanswered, "a call has no result")


class Anthropic(Service):
    model_class, prefix = AnthropicModel, "toolu_"

    def signature(self, body, messages, thought):
        def blocks(content):
            listed = [{"type": "text", "text": content}] if isinstance(content, str) else content
            return [{key: value for key, value in each.items() if key != "cache_control"} for each in listed]

        history = [
            blocks(body.get("system", [])),
            blocks(body.get("tools", [])),
            *(blocks(m["content"]) for m in messages),
        ]
        return sha256(json.dumps([history, thought], sort_keys=True).encode()).hexdigest()

    def check(self, body):
        self.check_tools([(tool["name"], tool["input_schema"]) for tool in body.get("tools", ())])
        keys = [key for each in subschemas(body.get("tools")) for key in each.get("properties", ())]
        demand(all(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", key) for key in keys), "illegal property key")
        demand(json.dumps(body).count('"cache_control"') <= 4, "too many cache marks")
        steps = []
        for place, message in enumerate(body["messages"]):
            demand(message.keys() == {"role", "content"} and message["content"], "bad message")
            demand(message["role"] == ("user", "assistant")[place % 2], "roles")
            for block in [{"type": "text", "text": c}] if isinstance(c := message["content"], str) else c:
                if block["type"] == "thinking":
                    signed = self.signature(body, body["messages"][:place], block["thinking"])
                    demand(block["signature"] == signed, "thinking is bound to a different conversation")
                elif block["type"] == "tool_use":
                    demand(body.get("tools") and isinstance(block["input"], dict), "bad tool_use")
                    steps.append(("call", block["id"], block["name"]))
                elif block["type"] == "tool_result":
                    steps.append(("result", block["tool_use_id"]))
                else:
                    demand(block["type"] in ("image", "document") or block["text"].strip(), "bad block")
                    steps.append(("other",))
        self.check_calls(steps)

    def write(self, body, text, calls):
        thought = f"Thought {len(self.bodies)}."
        signature = self.signature(body, body["messages"], thought)
        self.issued.append(signature)
        thinking = {"type": "thinking", "thinking": thought, "signature": signature}
        deltas = [{"type": "thinking_delta", "thinking": half} for half in halves(thought)]
        parts = [
            (
                thinking,
                {"thinking": "", "signature": ""},
                [*deltas, {"type": "signature_delta", "signature": signature}],
            )
        ]
        if text:
            deltas = [{"type": "text_delta", "text": half} for half in halves(text)]
            parts.append(({"type": "text", "text": text}, {"text": ""}, deltas))
        for call in calls:
            deltas = [{"type": "input_json_delta", "partial_json": half} for half in halves(as_text(call.arguments))]
            use = {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments}
            parts.append((use, {"input": {}}, deltas))
        usage = {"input_tokens": 6, "cache_read_input_tokens": 4, "output_tokens": 2}
        reason = "tool_use" if calls else "end_turn"
        events = [{"type": "message_start", "message": {"content": [], "usage": usage}}]
        for index, (block, empty, deltas) in enumerate(parts):
            events.append({"type": "content_block_start", "index": index, "content_block": block | empty})
            events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
            events.append({"type": "content_block_stop", "index": index})
        events.append({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 2}})
        return {"content": [part[0] for part in parts], "stop_reason": reason, "usage": usage}, events


class ChatCompletions(Service):
    model_class, prefix = OpenAIModel, "call_"

    def check(self, body):
        demand(body.get("tools") != [] and ("tools" in body or "tool_choice" not in body), "no tools")
        self.check_tools([(tool["function"]["name"], tool["function"]["parameters"]) for tool in body.get("tools", ())])
        steps = []
        for message in body["messages"]:
            demand(message.get("reasoning_content") in (None, *self.issued), "unknown reasoning")
            demand(message["content"] or message.get("tool_calls"), "empty message")
            demand(message["role"] != "tool" or isinstance(message["content"], str), "a result holds only text")
            steps.append(("result", message["tool_call_id"]) if message["role"] == "tool" else ("other",))
            for call in message.get("tool_calls", ()):
                demand(re.fullmatch(r"\{.*\}", call["function"]["arguments"]), "invalid tool call arguments")
                steps.append(("call", call["id"], call["function"]["name"]))
        self.check_calls(steps)

    def write(self, body, text, calls):
        self.issued.append(thought := f"Reasoning {len(self.bodies)}.")
        message = {"role": "assistant", "content": text or None, "reasoning_content": thought}
        deltas = [{"reasoning_content": half} for half in halves(thought)] + [
            {"content": half} for half in halves(text)
        ]
        for index, call in enumerate(calls):
            written = {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": ""}}
            deltas.append({"tool_calls": [{"index": index, **written}]})
            pieces = halves(as_text(call.arguments))
            deltas += [{"tool_calls": [{"index": index, "function": {"arguments": half}}]} for half in pieces]
            whole = {**written, "function": {"name": call.name, "arguments": "".join(pieces)}}
            message.setdefault("tool_calls", []).append(whole)
        reason = "tool_calls" if calls else "stop"
        usage = {"prompt_tokens": 10, "completion_tokens": 2, "prompt_tokens_details": {"cached_tokens": 4}}
        events = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
        events += [{"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}, {"choices": [], "usage": usage}]
        return {"choices": [{"index": 0, "message": message, "finish_reason": reason}], "usage": usage}, events


class Responses(Service):
    model_class, prefix = ResponsesModel, "call_"

    def check(self, body):
        demand(all("strict" in tool for tool in body.get("tools", ())), "strict is required")
        self.check_tools([(tool["name"], tool["parameters"]) for tool in body.get("tools", ())])
        steps, has_reasoning = [], False
        for item in body["input"]:
            if item.get("type") == "reasoning":
                demand(item["encrypted_content"] in self.issued, "the encrypted content could not be verified")
                has_reasoning = True
            elif "id" in item:
                demand(has_reasoning, "an item was provided without its required reasoning item")
                demand(item["type"] != "message" or item["phase"] == "final_answer", "phase is missing")
            else:
                has_reasoning = False
            if item.get("type") == "function_call":
                steps.append(("call", item["call_id"], item["name"]))
            else:
                steps.append(("result", item["call_id"]) if item.get("type") == "function_call_output" else ("other",))
        self.check_calls(steps)

    def write(self, body, text, calls):
        self.issued.append(secret := f"encrypted-{len(self.bodies)}-whole")
        items = [{"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": secret}]
        if text:
            content = [{"type": "output_text", "text": text, "annotations": []}]
            items.append(
                {"type": "message", "id": "m_1", "role": "assistant", "phase": "final_answer", "content": content}
            )
        for call in calls:
            written = {"call_id": call.id, "name": call.name, "arguments": as_text(call.arguments)}
            items.append({"type": "function_call", "id": "fc_1", "status": "completed", **written})
        usage = {"input_tokens": 10, "output_tokens": 2, "input_tokens_details": {"cached_tokens": 4}}
        whole = {"status": "completed", "output": items, "usage": usage}
        events = [{"type": "response.output_item.added", "item": {**items[0], "encrypted_content": "partial"}}]
        events += [{"type": "response.output_text.delta", "delta": half} for half in halves(text)]
        events += [{"type": "response.output_item.done", "item": item} for item in items]
        return whole, [*events, {"type": "response.completed", "response": {**whole, "output": []}}]


SERVICES = [Anthropic, ChatCompletions, Responses]
