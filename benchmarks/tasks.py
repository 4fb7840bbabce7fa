"""Whole tasks, from the user's message to the last answer, by xmlprompt and by pydantic-ai on one llama.cpp server.

    python benchmarks/tasks.py http://127.0.0.1:8080/v1 --cache smollm3.jsonl --part aside

Replies are kept by request, so a run resumes and the set-ups share what they can. Use one cache for each model.
To compare seconds and tokens, give each set-up a server that has just started, and an empty cache.
"""

import argparse
import asyncio
import hashlib
import json
import re
import time
from collections import Counter, defaultdict
from functools import partial, wraps
from pathlib import Path

import httpx2
from openai import AsyncOpenAI
from tasks_apps import TASKS, Refused

MARKUP = re.compile(r"""</?(?:tool|call|function)|["'](?:name|arguments|success|error)["']\s*:|Not run:""")
MOST_REQUESTS = 12  # for one message; a set-up that needs more has failed
OPTIONS = {"temperature": 0, "max_tokens": 160}


class TooManyRequests(Exception):
    pass


class CachedServer(httpx2.AsyncHTTPTransport):
    """Answers a request that was made before from a file, and adds up the tokens that the server worked on."""

    def __init__(self, path, totals):
        super().__init__()
        self.path, self.totals, self.requests_left, self.log = path, totals, 0, []
        self.is_first = True
        self.replies = dict(map(json.loads, path.read_text("utf-8").splitlines())) if path.exists() else {}

    async def handle_async_request(self, request):
        if request.method != "POST":
            return await super().handle_async_request(request)
        if self.requests_left == 0:
            raise TooManyRequests
        self.requests_left -= 1
        body = json.loads(request.content)
        without_ids = re.sub(r'"(?:tool_call_)?id": "[^"]*"', "", json.dumps(body))
        key = hashlib.sha256(without_ids.encode()).hexdigest()
        if key not in self.replies:
            response = await super().handle_async_request(request)
            await response.aread()
            self.replies[key] = [response.status_code, response.json()]
            with self.path.open("a", encoding="utf-8") as file:
                print(json.dumps([key, self.replies[key]]), file=file)
        status, reply = self.replies[key]
        if status == 200:
            # An app's first prompt counts whole, even if an earlier run has left it in the server's cache.
            read = reply["usage"]["prompt_tokens"] if self.is_first else reply["timings"]["prompt_n"]
            self.totals.update(tokens_read=read, tokens_written=reply["timings"]["predicted_n"])
            self.is_first = False
            message = reply["choices"][0]["message"]
            calls = [call["function"] for call in message.get("tool_calls", ())]
            self.log.append(f"    > {body['messages'][-1]['content']!r:.200}\n    < {message['content']!r} {calls}")
        return httpx2.Response(status, json=reply)


def refusing_with(error_class, function):
    @wraps(function)
    def tool(**arguments):
        try:
            return function(**arguments)
        except Refused as refusal:
            raise error_class(str(refusal)) from None

    return tool


def pydantic_ai_chats(client, name):
    """A function that starts a chat, and gives the function that sends it a message."""
    from pydantic_ai import Agent, ToolFailed
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIChatModel(name, provider=OpenAIProvider(openai_client=client))

    def start(system, tools):
        tools = [refusing_with(ToolFailed, tool) for tool in tools]
        agent, history = Agent(model, instructions=system, tools=tools, model_settings=OPTIONS), []

        async def send(message):
            result = await agent.run(message, message_history=history)
            history[:] = result.all_messages()
            return result.output

        return send

    return start


def xmlprompt_chats(client, name, **options):
    from xmlprompt import Chat, ToolError
    from xmlprompt.models import OpenAIModel

    model = OpenAIModel(name, client=client, **OPTIONS, **options)

    def start(system, tools):
        chat = Chat(model, tools=[refusing_with(ToolError, tool) for tool in tools], system=system)

        async def send(message):
            return (await chat.asend(message)).text

        return send

    return start


SET_UPS = {
    "pydantic-ai": pydantic_ai_chats,
    "default": xmlprompt_chats,
    "small": partial(xmlprompt_chats, small=True),
    "text": partial(xmlprompt_chats, native=False),
}


def tasks_by_app(part, kinds):
    """Every third task of a kind is set aside."""
    chosen = defaultdict(list)
    for shift, (kind, tasks) in enumerate(TASKS.items()):
        for place, task in enumerate(tasks):
            if kind in kinds and part in ("all", "aside" if (place + shift) % 3 == 0 else "tuning"):
                chosen[task.app].append((kind, task))
    return list(chosen.values())


async def attempt(task, start, server):
    """The changes that were made, and the last answer."""
    changes, answer = [], ""
    send = start(task.app.__doc__, task.app(changes))
    for message in [task.messages] if isinstance(task.messages, str) else task.messages:
        server.requests_left = MOST_REQUESTS
        try:
            answer = await send(message)
        except Exception as error:
            server.log.append(f"    ! {error!r:.200}")
            if isinstance(error.__cause__, httpx2.TransportError):
                raise  # the server's fault, and no result
            return changes, ""
    return changes, answer


def score(task, changes, answer):
    """Whether the task was done right, and whether a change was made that nobody asked for."""
    made, wanted = Counter(changes), Counter(task.changes)
    is_answered = re.search(task.answer, answer, re.IGNORECASE | re.DOTALL) and not MARKUP.search(answer)
    return bool(made == wanted and is_answered), bool(made - wanted)


async def run_app(tasks, set_up, totals, options):
    server = CachedServer(options.cache, totals)
    http_client = httpx2.AsyncClient(transport=server)
    client = AsyncOpenAI(base_url=options.url, api_key="unused", http_client=http_client, max_retries=0, timeout=1800)
    start = set_up(client, options.model)
    for kind, task in tasks:
        server.log.clear()
        changes, answer = await attempt(task, start, server)
        is_right, is_unasked = score(task, changes, answer)
        totals.update({"tasks": 1, "right": int(is_right), kind: int(is_right), "unasked": int(is_unasked)})
        if options.verbose and is_right:
            print(f"right {kind}: {task.messages} -> {answer!r}", flush=True)
        elif options.verbose:
            print(f"WRONG {kind}: {task.messages} {changes}", *server.log, sep="\n", flush=True)


async def main(options):
    for set_up in options.set_ups:
        totals, began = Counter(), time.monotonic()
        # Apps run side by side, each with its prompt in one of the server's slots. That is faster on a CPU.
        apps = tasks_by_app(options.part, options.kinds)
        await asyncio.gather(*(run_app(tasks, SET_UPS[set_up], totals, options) for tasks in apps))
        print(
            f"{set_up}: {totals['right']} of {totals['tasks']} right, {totals['unasked']} with an unasked change, "
            f"{totals['tokens_read']} tokens read, {totals['tokens_written']} written, "
            f"{time.monotonic() - began:.0f} seconds. Right by kind:",
            ", ".join(f"{kind} {totals[kind]}" for kind in options.kinds),
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("url", help="the address of a llama.cpp server")
    parser.add_argument("--cache", type=Path, required=True, help="the file of replies")
    parser.add_argument("--model", default="model", help="the model's name on the server")
    parser.add_argument("--part", choices=["tuning", "aside", "all"], default="tuning")
    parser.add_argument("--kinds", nargs="+", choices=list(TASKS), default=list(TASKS))
    parser.add_argument("--set-ups", nargs="+", choices=list(SET_UPS), default=["pydantic-ai", "default", "small"])
    parser.add_argument("--verbose", action="store_true", help="show each task, and the replies in those that fail")
    asyncio.run(main(parser.parse_args()))
