"""From a model's text to the calls that it attempts and the words that are for the user."""

from ._dialects import CALL_FORM, NAMES_FORM
from ._literals import Broken, Literals, Text, Unfit, number, put, whole_value
from ._markers import escape_markup
from ._objects import Attempt, Names
from ._plain_markers import NONE_MARKER
from ._reader import calls_in, read
from ._stream import StreamFilter
from ._tags import Repeated, Tags, add_repeatable
from ._verdict import FULL_STOPS, Reading, Said, as_doubtful
