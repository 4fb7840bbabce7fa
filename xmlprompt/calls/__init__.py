"""From a model's reply to results: the checks on a call, the interview, approval and running."""

from ._answers import Signal, bare_value, json_in, only_reading, signal_in, value_at
from ._call import OPEN, STARTED, WAITING, Call, ChatTool
from ._coerce import Checked, below, coerce, takes_free_text, validate
from ._grounding import Grounding
from ._interview import Ask, GaveUp, Interview
from ._look_up import LookUp, Questions, look_up_after
from ._options import Budget, Options, RunScope, instructions
from ._prepare import prepare, read_reply, refusing
from ._results import log, report_of, result_part, returned_result, with_report
from ._round import Decisions, Round, read_only
from ._sources import Conversation, Sources, app_sources, evidence_of, messages_of, sources_of
from ._tool_search import Ranking, SearchTool
from ._untrusted import ValueOrigin, WrittenCall, may_do_harm, may_give_untrusted, origins_of, written_calls
