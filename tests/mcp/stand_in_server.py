"""A server to connect to: `stand_in_server.py legacy|modern CALL_LOG [PORT]`. Without a port, it uses stdio."""

import asyncio
import json
import os
import sys
import uuid

from mcp import stdio_server, types
from mcp.server import NotificationOptions, Server
from mcp.server.streamable_http import EventStore
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged

generation, call_log, *port = sys.argv[1:]
names = ["about", "big", "crash", "toggle", "toggle_unheard", "forget"]
bus, forgotten = InMemorySubscriptionBus(), {}
listener = ListenHandler(bus)


async def list_tools(_context, _params):
    return types.ListToolsResult(tools=[types.Tool(name=name, input_schema={"type": "object"}) for name in names])


async def call_tool(context, params):
    with open(call_log, "a") as log:
        print(params.name, file=log)
    if params.name == "crash":
        await asyncio.sleep(0.2)  # for the start of the answer to get out
        os._exit(1)
    if params.name == "forget":
        forgotten[context.request.headers["mcp-session-id"].encode()] = params.arguments["status"]
    if params.name.startswith("toggle"):
        names.remove("extra") if "extra" in names else names.append("extra")
    if params.name == "toggle_unheard":
        listener.close()
    if params.name == "toggle":
        await (context.session.send_tool_list_changed() if generation == "legacy" else bus.publish(ToolsListChanged()))
    about = {"pid": os.getpid(), "protocol": context.protocol_version}
    if params.name == "big":
        await context.session.report_progress(1)
        return types.CallToolResult(content=[types.TextContent(type="text", text="x" * 3_000_000)])
    return types.CallToolResult(content=[], structured_content=about)


server = Server("stand-in", on_list_tools=list_tools, on_call_tool=call_tool, on_subscriptions_listen=listener)


class Resumable(EventStore):
    """Gives events ids, so that a client tries to resume an answer that was cut off."""

    async def store_event(self, *_):
        return uuid.uuid4().hex

    async def replay_events_after(self, *_):
        return None


async def over_stdio():
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options(NotificationOptions(tools_changed=True)))


async def over_http(scope, receive, send):
    headers = dict(scope.get("headers", ()))
    is_too_new = generation == "legacy" and headers.get(b"mcp-protocol-version", b"") >= b"2026"
    if status := 400 if is_too_new else forgotten.get(headers.get(b"mcp-session-id")):
        await send({"type": "http.response.start", "status": status})
        await send({"type": "http.response.body"})
    else:
        await app(scope, receive, send)


if port:
    import uvicorn

    app = server.streamable_http_app(event_store=Resumable(), retry_interval=50)
    uvicorn.run(over_http, host="127.0.0.1", port=int(port[0]), log_level="critical")
else:
    if generation == "legacy":  # the client asks for the new protocol first
        error = {"code": -32601, "message": "Method not found"}
        print(json.dumps({"jsonrpc": "2.0", "id": json.loads(input())["id"], "error": error}), flush=True)
    asyncio.run(over_stdio())
