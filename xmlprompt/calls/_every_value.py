"""`interview="always"`: the model only names the tool, and is then asked for every value."""

from ..schema import Path
from ..steps import Steps
from ._coerce import Checked, nearest
from ._interview import SKIP, Interview


class EveryValueInterview(Interview):
    """Asks for the optional values too."""

    checks_unmarked_answers = False  # the answers stand in for a call's arguments, and are checked as those are

    def run(self, checked: Checked | None) -> Steps[Checked]:
        option = nearest(self._tool.binding.shape.options, {})[0]
        for name in option.properties:
            yield from self._field((name,), is_required=name in option.required)
        return (yield from super().run(self._checked))

    def _field(self, path: Path, *, is_required: bool) -> Steps[None]:
        yield from self._value(path, "" if is_required else SKIP)
