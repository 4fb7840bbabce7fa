"""A few tools that record what ran, for the tests of the loop."""

from xmlprompt import Bridge, Injected, Registry, ToolError


def till(*, note_needs_approval=False, **options):
    registry, done = Registry(), []

    @registry.tool(approval=note_needs_approval)
    def note(text: str):
        done.append(text)
        if text == "interrupt":
            raise KeyboardInterrupt
        if text == "fail":
            raise ToolError("The pad is full.")
        return f"noted {text}"

    @registry.tool(approval=True)
    def pay(amount: int, user: Injected[str]):
        done.append([user, amount])

    return Bridge(registry, **options), done
