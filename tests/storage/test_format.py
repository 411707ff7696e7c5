import dataclasses

import pytest

from pausepoint.engine.checkpoint import proposal, threads
from pausepoint.storage import format


@pytest.mark.parametrize(
    ("layout", "record", "stored_apart"),
    [
        (format.THREAD, threads.Thread, {"shape", "proposal"}),
        (format.SETTINGS, threads.Settings, set()),
        (format.FAILURE, threads.Failure, set()),
        (format.APPROVAL, threads.Approval, set()),
        (format.QUEUED, threads.QueuedRequest, set()),
        (format.DECISION, threads.Decision, {"number", "proposal", "outcome", "erased"}),
        (format.PROPOSAL, proposal.Proposal, set()),
        (format.ACTION, proposal.ProposedAction, {"payload"}),
        (format.HEADLINE, proposal.Headline, set()),
    ],
)
def test_every_field_of_a_record_has_a_place_in_its_layout(layout, record, stored_apart):
    names = getattr(record, "_fields", None) or [each.name for each in dataclasses.fields(record)]
    assert set(names) - set(layout.names) == stored_apart


def test_a_format_1_thread_keeps_its_breakpoints_and_its_graph():
    settings = format.SETTINGS.load([["pay"], "*", 25, {"team": "sales"}, ["key"], []])
    assert (settings.added, settings.named) == ((("pay",), "*"), True)
    assert format.SETTINGS.load(format.SETTINGS.dump(threads.Settings(("pay",)))).added == ((), ())
