import pytest

from pausepoint.console.desk import DeskError, PausepointError, ThreadQuery, parse_filter


def branched(office):
    office.article()
    desk = office.desk()
    paused = desk.review("article-1").head
    desk.approve(desk.review("article-1")).wait()
    desk.apply(desk.plan_edit(desk.review("article-1"), {("draft",): "Second try"}, paused))
    return desk


def test_a_branch_gets_a_lane_of_its_own_that_joins_where_it_began(office):
    rows = list(branched(office).history("article-1"))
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
    spaces = [row.entry.ns for row in office.desk().history("lease") if row.entry.ns]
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
    found = branched(office).search("article-1", query)
    assert [row.entry.step for row in found if row] == steps


def test_the_last_writer_of_a_key_is_found_on_its_own_branch(office):
    desk = branched(office)
    review = desk.review("article-1")
    assert desk.written_steps(review, review.head) == {"draft": 2, "notes": 1, "topic": 0}


def test_a_checkpoint_is_named_by_a_prefix_only_if_that_is_unique(office):
    desk = branched(office)
    review = desk.review("article-1")
    assert desk.find_frame(review, review.head.id[:-2].upper()).id == review.head.id
    with pytest.raises(DeskError, match="Several checkpoints"):
        desk.find_frame(review, review.head.id[:2])
    with pytest.raises(PausepointError, match="no checkpoint 'zz'"):
        desk.find_frame(review, "zz")


def test_a_filter_is_read_in_any_order_and_letter_case():
    typed = 'refund Status:PAUSED,fail node:"ask user" http://x graph:support'
    assert parse_filter(typed) == ThreadQuery(
        ("paused", "failed"), "support", "ask user", "refund http://x"
    )
    with pytest.raises(DeskError, match="Did you mean 'paused'"):
        parse_filter("status:puased")
