"""From a model's text to the calls that it attempts and the words that are for the user."""

from ._dialects import CALL_FORM, NAMES_FORM
from ._frames import Attempt, Names
from ._markers import escape_markup
from ._plain_markers import NONE_MARKER
from ._reader import calls_in, read
from ._scanner import StreamFilter
from ._values import Broken, Literals, Repeated, Tags, Text, Unfit, add_repeatable, number, put, whole_value
from ._verdict import FULL_STOPS, Reading, Said, as_doubtful
