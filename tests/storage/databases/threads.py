"""Thread records stored without a graph, so that a test can give them any fields and times."""

from pausepoint.engine.checkpoint.proposal import Proposal, ProposedAction
from pausepoint.engine.checkpoint.threads import Thread


def proposal(*calls, state=None, since=0.0, tool="refund"):
    actions = [ProposedAction("call", ("tools",), tool, "task", fields=each) for each in calls]
    return Proposal("shop", tool, tuple(actions), state or {}, since)


def store(saver, name, status="paused", at=1.0, graph="shop", **fields):
    session = saver.claim(name)
    try:
        serial = session.thread.serial + 1 if session.thread else 0
        record = Thread(name, status, "", 0, ("pay",), at, at, serial, graph, **fields)
        session.commit([session.prepare_thread(record)])
    finally:
        session.release()
    return record
