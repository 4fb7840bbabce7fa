"""A chat as another chat's tool. Each call gets a conversation of its own, which is kept with that call."""

from collections.abc import Mapping
from typing import Any, Unpack

from ..calls import ChatTool, RunScope, Sources
from ..events import Listener
from ..messages import Message, ToolError, ToolResult
from ..steps import Steps, acomplete, complete
from ..tools import Context, Policy
from ..untrusted import UntrustedText
from ._loop import Loop
from ._requests import Sender, Settings
from ._turn import Progress, Snapshot


class InnerChat(ChatTool):
    """`start` holds what the chat was given as `messages=`. Without a listener, the outer chat's hears its events."""

    def __init__(
        self,
        name: str,
        description: str,
        settings: Settings,
        start: Snapshot,
        listener: Listener | None,
        **policy: Unpack[Policy],
    ) -> None:
        def ask(message: str) -> Any:
            """Send the chat a message.

            Args:
                message: The whole request. The recipient sees nothing else of this conversation.
            """
            return self.call({"message": message})

        if policy.get("timeout") is not None:
            raise TypeError("A chat's tool takes no timeout. Give one to its model and to its own tools.")
        super().__init__(ask, name=name, description=description, **policy)
        self.options, self._settings, self._start, self._listener = settings.options, settings, start, listener

    def call(self, arguments: Mapping[str, Any] | str, context: Context | None = None) -> Any:
        return complete(self._run_alone(arguments, context))

    async def acall(self, arguments: Mapping[str, Any] | str, context: Context | None = None) -> Any:
        return await acomplete(self._run_alone(arguments, context))

    def start(self, message: str, outer: RunScope) -> Progress:
        # The message may pass on a planted order.
        progress = Progress(self._start._replace(is_untrusted=self._start.is_untrusted or outer.is_untrusted))
        progress.send(Message("user", (message,)), self.options.limits)
        return progress

    def go_on(self, turn: Progress, outer: RunScope) -> Steps[ToolResult | None]:
        loop = Loop(self._settings, turn, outer.context, None, turn.now.state, outer)
        yield from loop.refresh_system()
        if turn.can("resume"):  # an error has stopped it
            turn.resume()
        with (self._listener or outer.listener).for_turn(lambda: self._settings.model) as listener:
            yield from loop.run(Sender(self._settings, turn, listener, "no", outer.budget))
        if turn.now.state in ("calling", "asking", "answering"):
            return None
        if turn.now.state == "done":
            return ToolResult(data=turn.now.text)
        status = turn.turn().status
        turn.now.all_calls.drop_open("the chat ran out of tokens.")
        return ToolResult(ok=False, message=f"No answer came ({status}).")

    def _run_alone(self, arguments: Any, context: Context | None) -> Steps[Any]:
        scope = RunScope(self.options, context or {}, Listener(), Sources(None), is_untrusted=False)
        turn = self.start(self.binding.decode(arguments)["message"], scope)
        result = yield from self.go_on(turn, scope)
        if result is None:
            raise ToolError("A call waits for approval or for its result, which takes a Chat or a Bridge.")
        if not result.ok:
            raise ToolError(result.message)
        return UntrustedText(result.data) if turn.is_untrusted else result.data
