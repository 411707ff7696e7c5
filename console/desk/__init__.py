"""Review logic with no screen. The console and the commands reach data only through this."""

from pausepoint.console.desk.config import as_config
from pausepoint.console.desk.desk import Desk
from pausepoint.console.desk.diff import Change, Difference, Span, diff_states, hunks, word_diff
from pausepoint.console.desk.drafts import Draft
from pausepoint.console.desk.drawing import Drawing, draw_graph, node_name
from pausepoint.console.desk.engines import Indexing, is_langgraph
from pausepoint.console.desk.errors import (
    AnswerNeededError,
    ConfirmationNeededError,
    DeskError,
    FieldError,
    NoGraphError,
    ReadOnlyError,
    explain,
)
from pausepoint.console.desk.forms import Field, Form, check
from pausepoint.console.desk.graphs import LoadGraphs
from pausepoint.console.desk.history import HistoryRow, Route
from pausepoint.console.desk.inbox import parse_filter, parse_status
from pausepoint.console.desk.log import describe
from pausepoint.console.desk.plans import Plan
from pausepoint.console.desk.questions import Ask, Choice, ToolCall, Verdict
from pausepoint.console.desk.review import Background, Channel, Frame, Review
from pausepoint.console.desk.runs import Event, Run, record_print, run_async, stray_output
from pausepoint.console.desk.values import (
    Path,
    as_message,
    brief,
    fields_of,
    items_of,
    json_keys,
    parse_json,
    path_text,
    same,
    size_of,
    to_json,
    type_name,
    value_at,
)
from pausepoint.engine.checkpoint.namespaces import node_path
from pausepoint.engine.checkpoint.records import HistoryEntry, iso_time
from pausepoint.engine.checkpoint.threads import (
    INBOX_ORDER,
    Breakpoints,
    Decision,
    Gate,
    Pruned,
    Shape,
    Status,
    Thread,
    ThreadQuery,
    ThreadRow,
)
from pausepoint.engine.constants import EDIT, END, MISSING, START
from pausepoint.engine.errors import (
    ConflictError,
    NotPausedError,
    PausepointError,
    StaleRevisionError,
    StorageError,
    UnknownThreadError,
    suggest,
)
from pausepoint.storage.errors import DisconnectedError

__all__ = [
    "EDIT",
    "END",
    "INBOX_ORDER",
    "MISSING",
    "START",
    "AnswerNeededError",
    "Ask",
    "Background",
    "Breakpoints",
    "Change",
    "Channel",
    "Choice",
    "ConfirmationNeededError",
    "ConflictError",
    "Decision",
    "Desk",
    "DeskError",
    "Difference",
    "DisconnectedError",
    "Draft",
    "Drawing",
    "Event",
    "Field",
    "FieldError",
    "Form",
    "Frame",
    "Gate",
    "HistoryEntry",
    "HistoryRow",
    "Indexing",
    "LoadGraphs",
    "NoGraphError",
    "NotPausedError",
    "Path",
    "PausepointError",
    "Plan",
    "Pruned",
    "ReadOnlyError",
    "Review",
    "Route",
    "Run",
    "Shape",
    "Span",
    "StaleRevisionError",
    "Status",
    "StorageError",
    "Thread",
    "ThreadQuery",
    "ThreadRow",
    "ToolCall",
    "UnknownThreadError",
    "Verdict",
    "as_config",
    "as_message",
    "brief",
    "check",
    "describe",
    "diff_states",
    "draw_graph",
    "explain",
    "fields_of",
    "hunks",
    "is_langgraph",
    "iso_time",
    "items_of",
    "json_keys",
    "node_name",
    "node_path",
    "parse_filter",
    "parse_json",
    "parse_status",
    "path_text",
    "record_print",
    "run_async",
    "same",
    "size_of",
    "stray_output",
    "suggest",
    "to_json",
    "type_name",
    "value_at",
    "word_diff",
]
