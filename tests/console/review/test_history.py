import pytest

from pausepoint.console.review.errors import RequestError
from pausepoint.console.review.history import find_checkpoint, find_step, last_writes, search, tree
from pausepoint.console.review.requests import Edit
from pausepoint.engine.errors import PausepointError
from tests.console.office import decide


def branched(office):
    office.article()
    backend = office.backend()
    paused = backend.get_state("article-1").place
    decide(backend, "article-1")
    decide(backend, "article-1", Edit(((("draft",), "Second try"),), paused))
    return backend


def test_a_branch_gets_a_lane_of_its_own_that_joins_where_it_began(office):
    rows = list(tree(branched(office).history("article-1")))
    assert [(row.lanes.rstrip(), row.entry.step, row.current) for row in rows] == [
        ("●", 2, True),
        ("│ ●", 3, False),
        ("│ ●", 2, False),
        ("●─╯", 1, True),
        ("●", 0, True),
        ("●", -1, True),
    ]


def test_the_steps_of_parallel_subgraphs_stand_together(office):
    office.contract("rent", "pets")
    spaces = [row.entry.ns for row in tree(office.backend().history("lease")) if row.entry.ns]
    assert len(set(spaces)) == 2
    assert spaces == sorted(spaces)


@pytest.mark.parametrize(
    ("query", "steps"),
    [
        ("REVIEWED", [2]),
        ("key:draft", [2, 1]),
        ("key:published prices", [3]),
        ("node:Draft", [1]),
        ("step:3", [3]),
        ("%", []),
    ],
)
def test_search_looks_at_nodes_keys_and_what_each_step_wrote(office, query, steps):
    found = search(branched(office), "article-1", query)
    assert [row.entry.step for row in found if row] == steps


def test_the_last_writer_of_a_key_is_found_on_its_own_branch(office):
    backend = branched(office)
    writers = last_writes(backend, "article-1", backend.get_state("article-1"))
    assert {key: entry.step for key, entry in writers.items()} == {
        "draft": 2,
        "notes": 1,
        "topic": 0,
    }


def test_a_checkpoint_is_named_by_a_prefix_only_if_that_is_unique(office):
    backend = branched(office)
    head = backend.get_state("article-1").id
    assert find_checkpoint(backend, "article-1", head[:-2].upper()).id == head
    with pytest.raises(RequestError, match="Several checkpoints"):
        find_checkpoint(backend, "article-1", head[:2])
    with pytest.raises(PausepointError, match="no checkpoint 'zz'"):
        find_checkpoint(backend, "article-1", "zz")


def test_a_step_number_names_the_checkpoint_on_the_current_branch(office):
    backend = branched(office)
    assert find_step(backend, "article-1", 2).source == "update"
    with pytest.raises(PausepointError, match="no step 3"):
        find_step(backend, "article-1", 3)
