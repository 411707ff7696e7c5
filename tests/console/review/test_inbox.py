import pytest

from pausepoint.console.review.errors import RequestError
from pausepoint.console.review.inbox import filter_terms, find_thread, short_id

FIRST, SECOND = (f"01a2d6d1-0000-7000-8000-0000{tail}" for tail in ("aaaaaaaa", "bbbbbbbb"))


def test_uuids_that_start_with_the_time_are_told_apart_by_their_ends(office):
    office.article(FIRST)
    office.article(SECOND)
    backend = office.backend()
    assert [find_thread(backend, short_id(each)) for each in (FIRST, SECOND)] == [FIRST, SECOND]
    with pytest.raises(RequestError, match="Several threads"):
        find_thread(backend, "01a2d6d1")


def test_an_id_that_is_no_uuid_is_neither_shortened_nor_guessed(office):
    office.article("deadbeef-17")
    assert short_id("deadbeef-17") == "deadbeef-17"
    assert find_thread(office.backend(), "deadbeef") == "deadbeef"


def test_the_fields_of_waiting_threads_are_offered_by_name(office):
    office.article()
    assert {"topic", "draft"} <= set(filter_terms(office.backend()))
