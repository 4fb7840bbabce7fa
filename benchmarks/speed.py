"""CPU time against peers on the same work in one run, and how time and memory grow with size.

python benchmarks/speed.py
"""

import asyncio
import compileall
import gc
import json
import resource
import statistics
import subprocess
import sys
import time
import tracemalloc
from dataclasses import dataclass
from functools import partial
from itertools import cycle

import jinja2
import pydantic_ai
from anthropic import beta_tool
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

import xmlprompt
from xmlprompt import Bridge, Chat, Registry, Tool, ToolCall, render
from xmlprompt.models import ScriptedModel

ROUNDS = 9
ARGUMENTS = '{"query": "desk lamp", "max_price": 39.5, "in_stock": true, "tags": ["home", "light"]}'
TEMPLATE = """<prompt>
{%- for row in rows %}
  <entry>
    <id>{{ row.id }}</id>
    <name>{{ row.name }}</name>
    <price>{{ row.price }}</price>
    <stock>{{ row.stock }}</stock>
    <note>{{ row.note }}</note>
  </entry>
{%- endfor %}
</prompt>"""


@dataclass
class Row:
    id: int
    name: str
    price: float
    stock: int
    note: str


def make_rows(count):
    return [Row(n, f"Product {n}", n / 4, n % 7, "Salt & <pepper>" if n % 4 else "Plain") for n in range(count)]


def make_function():
    """A new function each time, so that no library can answer from a cache."""

    def search(
        query: str, max_price: float | None = None, in_stock: bool = False, tags: list[str] | None = None
    ) -> str:
        """Search the catalogue.

        Args:
            query: Words to look for.
            max_price: Highest price, in dollars.
            in_stock: Only what can ship today.
            tags: Labels that a product must have.
        """
        return query

    return search


def cpu_seconds(work, repeats=1):
    start = time.process_time()
    for _ in range(repeats):
        work()
    return (time.process_time() - start) / repeats


def process_seconds(program):
    def spent():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    start = spent()
    subprocess.run([sys.executable, "-c", program], check=True)
    return spent() - start


def compare(job, peer, target, measure, ours, theirs):
    """Rounds alternate, so that a noisy moment hits both sides. The first only warms up."""
    pairs = [(measure(ours), measure(theirs)) for _ in range(ROUNDS + 1)][1:]
    ratios = sorted(own / other for own, other in pairs)
    spread = f"{ratios[0]:.2f} to {ratios[-1]:.2f}"
    print(f"| {job} | {peer} | {statistics.median(ratios):.2f} | {spread} | {target} |", flush=True)


def against_peers():
    print("| Job | Peer | Ratio | Range | Target |\n|---|---|---|---|---|")
    compileall.compile_dir(xmlprompt.__path__[0], quiet=1)  # as installing does, and did for the peer
    imports = "from xmlprompt import prompt, tool, Bridge", "from pydantic_ai import Tool"
    compare("Import, in a fresh process", "pydantic-ai", 0.1, process_seconds, *imports)

    def decorate():
        registry = Registry()
        registry.tool(make_function())
        return registry.tools["search"].schema

    def decorate_peer():
        return pydantic_ai.Tool(make_function()).tool_def.parameters_json_schema

    compare(
        "Decorate, and get the schema", "pydantic-ai", 0.25, partial(cpu_seconds, repeats=200), decorate, decorate_peer
    )

    tool, peer_tool = Tool(make_function()), beta_tool(make_function())
    calls = (lambda: tool.call(ARGUMENTS)), (lambda: peer_tool.call(json.loads(ARGUMENTS)))
    assert calls[0]() == calls[1]()
    compare("JSON text to the return value", "anthropic", 0.7, partial(cpu_seconds, repeats=20_000), *calls)

    rows, template = make_rows(1000), jinja2.Environment(autoescape=True).from_string(TEMPLATE)
    renders = (lambda: render(rows)), (lambda: template.render(rows=rows))
    assert renders[0]() == renders[1]()
    compare("Render 1,000 rows", "Jinja2", 0.8, partial(cpu_seconds, repeats=20), *renders)


def chats():
    """A turn is a request, a call, its result and a request for the answer. Both models answer at once."""
    registry = Registry()
    registry.tool(make_function())
    bridge, arguments = Bridge(registry), json.loads(ARGUMENTS)
    written = f'<call>[{{"name": "search", "arguments": {ARGUMENTS}}}]</call>'

    def ours(turns, native):
        calls = (ToolCall("search", arguments) if native else written for _ in range(turns))
        model = ScriptedModel((reply for call in calls for reply in (call, "Found.")), native=native)
        chat = Chat(model, bridge, system="Be brief.")
        for _ in range(turns):
            turn = chat.send("Find a lamp.")
            assert (turn.results[0].data, turn.text) == ("desk lamp", "Found.")

    is_call = cycle([True, False])

    async def reply(messages, info):
        return ModelResponse([ToolCallPart("search", ARGUMENTS) if next(is_call) else TextPart("Found.")])

    agent = pydantic_ai.Agent(FunctionModel(reply), tools=[make_function()], instructions="Be brief.")

    async def theirs(turns):
        history = []
        for _ in range(turns):
            result = await agent.run("Find a lamp.", message_history=history)
            history = result.all_messages()
            assert (history[-2].parts[0].content, result.output) == ("desk lamp", "Found.")

    with asyncio.Runner() as runner:
        for job, turns, repeats in (("A whole turn", 1, 50), ("A chat of 100 turns", 100, 1)):
            for calls in ("text", "native"):
                both = partial(ours, turns, calls == "native"), lambda turns=turns: runner.run(theirs(turns))
                compare(f"{job}, {calls} calls", "pydantic-ai", 0.1, partial(cpu_seconds, repeats=repeats), *both)


def offer_and_call(count):
    registry = Registry()
    for n in range(count):
        registry.tool(make_function(), name=f"search_{n}")
    bridge = Bridge(registry)
    bridge.instructions()
    assert bridge.handle('<call>{"name": "search_0", "arguments": {"query": "a"}}</call>').results[0].ok


def growth():
    registry = Registry()
    registry.tool(make_function())
    handle = Bridge(registry).handle
    opening = '<call>{"name": "search", "arguments": {"query": '
    jobs = {
        "Render rows": [(n, partial(render, make_rows(n))) for n in (1000, 10_000, 100_000)],
        "Register and describe tools": [(n, partial(offer_and_call, n)) for n in (100, 1000)],
    }
    for name, (start, unit) in {
        "unclosed tags": ('<call name="search">', "<query>a"),
        "stray brackets": ("So ", "[<{("),
        "digits": (opening, "7"),
        "fences": ("", "```\n"),
    }.items():
        jobs[f"Read characters of {name}"] = [
            (n, partial(handle, start + unit * (n // len(unit)))) for n in (40_000, 400_000)
        ]
    print("\n| Job | Count | Microseconds each | Peak bytes each |\n|---|---|---|---|")
    for job, sizes in jobs.items():
        for count, work in sizes:
            seconds = min(cpu_seconds(work) for _ in range(3))
            gc.collect()
            tracemalloc.start()
            work()
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            print(f"| {job} | {count:,} | {seconds / count * 1e6:.2f} | {peak / count:,.0f} |", flush=True)


if __name__ == "__main__":
    against_peers()
    chats()
    growth()
