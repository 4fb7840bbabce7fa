"""Logic is written once, as generators that yield the I/O they need. The two drivers here perform it."""

import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from contextlib import AbstractContextManager, nullcontext
from contextvars import copy_context
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")
_PLAIN = {str, int, float, bool, list, dict, type(None)}  # most return values, and quick to rule out

# Yields Work, and is sent its value or thrown its exception. Anything else that it yields is an event for the app.
Steps = Generator[Any, Any, T]


@dataclass(slots=True)
class Work:
    """Something to call, sync or async, and optionally a twin that suits an event loop better.

    It is performed inside the context manager that `around` makes.
    """

    function: Callable[[], Any]
    on_loop: Callable[[], Any] | None = None
    around: Callable[[], AbstractContextManager[Any]] = nullcontext

    def run(self) -> Any:
        with self.around():
            return settled(self.function())

    async def arun(self) -> Any:
        import asyncio

        function = self.on_loop or self.function
        with self.around():
            if self.on_loop or is_async(function):
                value = function()
            else:
                value = await asyncio.to_thread(_in_thread, function)
            return await value if inspect.isawaitable(value) else value


def _in_thread(function: Callable[[], Any]) -> Any:
    try:
        return function()
    except StopIteration as error:  # a future can't carry it, and its task would wait for ever
        raise RuntimeError("The function raised StopIteration.") from error


def is_async(function: Any) -> bool:
    while isinstance(function, partial):
        function = function.func
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def awaited(value: Any) -> Steps[Any]:
    """What an app's function returned, waited for if it is awaitable: on the event loop, where there is one."""
    if type(value) in _PLAIN or not inspect.isawaitable(value):
        return value
    return (yield Work(lambda: value, lambda: value))


def settled(value: Any) -> Any:
    """The value, waited for if it is awaitable."""
    if type(value) in _PLAIN or not inspect.isawaitable(value):
        return value
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    async def wait(awaitable: Awaitable[Any]) -> Any:
        return await awaitable

    if asyncio._get_running_loop() is None:
        return asyncio.run(wait(value))
    # As in a notebook: this thread's loop is busy running us.
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(copy_context().run, asyncio.run, wait(value)).result()


class _Abandoned(BaseException):
    """The app stopped listening. Unlike GeneratorExit, this lets the steps yield work to clean up."""


def drive(steps: Steps[T]) -> Generator[Any, None, None]:
    """Perform the steps' work; yield their events, and last what they return."""
    advance: Callable[[], Any] = steps.__next__
    while True:
        try:
            step = advance()
        except _Abandoned:
            return
        except StopIteration as stop:
            yield stop.value
            return
        try:
            advance = partial(steps.send, step.run() if isinstance(step, Work) else (yield step))
        except GeneratorExit:
            advance = partial(steps.throw, _Abandoned())
        except BaseException as error:
            advance = partial(steps.throw, error)


async def adrive(steps: Steps[T]) -> AsyncGenerator[Any, None]:
    """`drive` for an event loop."""
    advance: Callable[[], Any] = steps.__next__
    while True:
        try:
            step = advance()
        except _Abandoned:
            return
        except StopIteration as stop:
            yield stop.value
            return
        try:
            advance = partial(steps.send, await step.arun() if isinstance(step, Work) else (yield step))
        except GeneratorExit:
            advance = partial(steps.throw, _Abandoned())
        except BaseException as error:
            advance = partial(steps.throw, error)


def complete(steps: Steps[T]) -> T:
    result: T
    *_, result = drive(steps)
    return result


async def acomplete(steps: Steps[T]) -> T:
    result: T
    *_, result = [event async for event in adrive(steps)]
    return result
