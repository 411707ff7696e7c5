import asyncio
from contextlib import nullcontext
from functools import partial

import pytest

from pausepoint.storage import SqliteSaver
from tests.engine.drivers import Driven
from tests.engine.jobs import NESTINGS, Job, Nodes
from tests.scale import scale
from tests.storage.savers import SerialisingSaver


@pytest.fixture(params=["sync", "async"])
def run(request):
    """`run(graph)` is the graph with sync-looking calls, under each driver in turn."""
    if request.param == "sync":
        yield Driven
        return
    with asyncio.Runner() as loop:
        yield lambda graph: Driven(graph, loop)


@pytest.fixture
def nodes():
    return Nodes()


SAVERS = scale(["paired"], ["sqlite", "four-methods"])


@pytest.fixture(params=[pytest.param(kind, marks=pytest.mark.soak) for kind in SAVERS])
def open_saver(request, run):
    """In the short form, each driver is paired with one of the savers."""
    if request.param == "sqlite" or (request.param == "paired" and run is Driven):
        path = request.getfixturevalue("tmp_path") / "threads.sqlite"
        return partial(SqliteSaver.from_conn_string, str(path))
    return partial(nullcontext, SerialisingSaver())


@pytest.fixture
def job(run, open_saver):
    """`job(builder, **compile_options)` is a thread of that graph."""
    return lambda builder, **options: Job(builder.compile(**options), run, open_saver)


@pytest.fixture(params=NESTINGS)
def nested(request, job):
    """The same, with the graph as a subgraph of each kind."""
    return lambda builder, **options: job(NESTINGS[request.param](builder, **options))


@pytest.fixture(params=["root", *NESTINGS])
def anywhere(request, job):
    """The same, with the graph alone and as a subgraph of each kind."""
    if request.param == "root":
        return job
    return lambda builder, **options: job(NESTINGS[request.param](builder, **options))
