"""A server's reply while it is being put together."""

import json
from dataclasses import dataclass, field

from ..messages import Finish, Reply, Usage


@dataclass
class ParsedCall:
    """A call that the server took out of the model's text."""

    slot: int | None  # Where in the stream its further pieces arrive.
    id: str | None
    name: str = ""
    arguments: str = ""

    def markup(self, *, complete: bool) -> str:
        # Blank arguments mean "none" only if the reply was not cut before they began.
        arguments = self.arguments.strip() or ("{}" if complete else "")
        try:
            json.loads(arguments)
        except (ValueError, RecursionError):
            arguments = json.dumps(arguments, ensure_ascii=False)
        call = f'{{"name": {json.dumps(self.name, ensure_ascii=False)}, "arguments": {arguments}}}'
        return "<call>" + call.replace("</call", "<\\/call") + "</call>"  # Same JSON; a value can't end the frame.


@dataclass
class Draft:
    pieces: list[str] = field(default_factory=list)
    calls: list[ParsedCall] = field(default_factory=list)
    finish: Finish | None = None
    refused: bool = False
    usage: Usage | None = None

    def write(self, text: str | None) -> str:
        """Add `text` to the reply and return it."""
        if text:
            self.pieces.append(text)
        return text or ""

    def call_at(self, slot: int | None) -> ParsedCall | None:
        return next((call for call in reversed(self.calls) if call.slot == slot), None)

    def close(self) -> tuple[str, Reply]:
        """Append the parsed calls. Return the text that this added, if any, and the reply."""
        if self.finish is None:
            raise EOFError("the stream ended with no finish reason")
        calls = "\n".join(call.markup(complete=self.finish == "stop") for call in self.calls)
        added = self.write("\n" + calls if calls and self.pieces else calls)
        return added, Reply("".join(self.pieces), "refusal" if self.refused else self.finish, self.usage)
