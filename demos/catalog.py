"""The demo graphs, and the threads that `pausepoint demo` opens on."""

import random
import uuid
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

from pausepoint.demos import contract, editorial, invoices, refunds, research
from pausepoint.engine import Command, CompiledStateGraph
from pausepoint.engine.constants import Config
from pausepoint.storage import BaseCheckpointSaver

_REVIEWER = "demo"

_COMPLAINTS = {
    "support-agent-inbox": ("refund-23", "The jacket from D-23 leaks at the seams."),
    "support-per-call": ("refund-08", "My kettle, order C-08, never switches off."),
    "support": ("refund-42", "You sent two left boots in order B-42."),
    "support-batched": ("refund-17", "The lamp in order A-17 arrived broken."),
}


def graphs() -> dict[str, CompiledStateGraph]:
    """By name, with no checkpointer. The agents are left out if langchain-core is not installed."""
    found = [editorial.graph, refunds.graph, research.graph, contract.graph, invoices.graph]
    if find_spec("langchain_core"):
        from pausepoint.demos import analyst, coder, support

        found += [analyst.graph, coder.graph]
        found += [support.graph, support.batched, support.per_call, support.agent_inbox]
    return {graph.name: graph for graph in found}


def seed(saver: BaseCheckpointSaver) -> None:
    """Run the graphs up to every kind of stop, on an empty saver. The newest is `article-1`."""
    apps = {name: graph.copy({"checkpointer": saver}) for name, graph in graphs().items()}
    ids = _uuids()
    for claim in refunds.claims(24):
        _start(apps["refunds"], next(ids), claim)
    _seed_past_articles(apps["editorial"])
    _seed_failure(apps["invoices"])
    _seed_contracts(apps["contract"])
    _start(apps["research"], "research-4", {"question": research.EXAMPLE})
    for name, (thread_id, complaint) in _COMPLAINTS.items():
        if name in apps:
            _start(apps[name], thread_id, {"messages": [("user", complaint)]})
    if "coder" in apps:
        _seed_agents(apps["coder"], apps["analyst"], ids)
    _start(apps["editorial"], next(ids), {"topic": "year in review"})
    _start(apps["editorial"], "article-1", {"topic": "prices"})


def seed_team(saver: BaseCheckpointSaver) -> None:
    """Refunds under rules, for a worker to serve. The largest has the first of two approvals."""
    assert saver.team, "The demo uses a built-in saver."
    saver.team.set_rules(refunds.RULES, reviewer=_REVIEWER)
    app = refunds.graph.copy({"checkpointer": saver})
    claims = sorted(refunds.claims(12), key=lambda claim: claim["amount"])
    configs = [_start(app, each, claim) for each, claim in zip(_uuids(), claims, strict=False)]
    app.invoke(None, configs[-1], reviewer=_REVIEWER, note="The bank confirms two charges.")


def _uuids() -> Iterator[str]:
    """The same ones every time, so that the manual can name them."""
    numbers = random.Random(7)
    while True:
        yield str(uuid.UUID(int=numbers.getrandbits(128), version=4))


def _seed_agents(
    coder: CompiledStateGraph, analyst: CompiledStateGraph, ids: Iterator[str]
) -> None:
    with suppress(ValueError):
        _start(analyst, next(ids), {"messages": "Why did checkout errors rise last year?"})
    for task in ("Publish my rebased branch.", "Make the payment client retry.", "Tidy the carts."):
        _start(coder, next(ids), {"messages": task})


def _start(app: CompiledStateGraph, thread_id: str, values: Mapping[str, Any]) -> Config:
    config = {"configurable": {"thread_id": thread_id}}
    app.invoke(values, config, expect="")
    return config


def _seed_past_articles(app: CompiledStateGraph) -> None:
    done = _start(app, "article-4", {"topic": "exports"})
    while app.get_pause(done):
        app.invoke(None, done, reviewer=_REVIEWER)

    rejected = _start(app, "article-3", {"topic": "hiring"})
    app.reject(rejected, "The Lisbon office is not announced yet.", reviewer=_REVIEWER)

    branched = _start(app, "article-2", {"topic": "outage"})
    first = app.get_state(branched)
    app.invoke(None, branched, reviewer=_REVIEWER)
    apology = {"draft": first.values["draft"] + "\n\nWe are sorry for the trouble."}
    app.update_state(
        first.config, apology, reviewer=_REVIEWER, note="Start again, with an apology."
    )


def _seed_failure(app: CompiledStateGraph) -> None:
    with suppress(ValueError):
        _start(app, "import-9", {"csv": invoices.EXAMPLE})


def _seed_contracts(app: CompiledStateGraph) -> None:
    keep = {"decision": "keep", "risk": 1}
    unsigned = _start(app, "parking-5", {"contract": "Parking: Two spaces cost 60 a month."})
    app.invoke(Command(resume=keep), unsigned, reviewer=_REVIEWER)

    lease = _start(app, "lease-3", {"contract": contract.LEASE})
    rent = app.get_state(lease).interrupts[0]
    app.invoke(Command(resume={rent.id: keep}), lease, reviewer=_REVIEWER)
