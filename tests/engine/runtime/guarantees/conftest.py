from contextlib import nullcontext
from functools import partial

import pytest

from pausepoint.storage import SqliteSaver
from tests.engine.runtime.guarantees.jobs import NESTINGS, Job, Nodes
from tests.storage.savers import SerialisingSaver


@pytest.fixture
def nodes():
    return Nodes()


@pytest.fixture(params=["sqlite", "four-methods"])
def open_saver(request, tmp_path):
    if request.param == "sqlite":
        return partial(SqliteSaver.from_conn_string, str(tmp_path / "threads.sqlite"))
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
