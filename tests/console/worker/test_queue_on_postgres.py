"""PostgreSQL queues a decision with no claim, so its one statement must do the work of one."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from pausepoint.console.review.requests import Request, Resume
from pausepoint.engine.errors import ConflictError, StaleRevisionError, ThreadBusyError
from tests import servers
from tests.console.office import Office, decide


@pytest.fixture
def office():
    office = Office(servers.server("postgres").new_url())
    yield office
    office.close()


def test_a_thread_that_is_held_takes_no_decision_until_it_is_free(shop, office):
    shop.refund("A")
    with office.saver.claim("A"), pytest.raises(ThreadBusyError):
        decide(shop.reviewer(), "A")
    assert (office.status("A"), office.log("A")) == ("paused", [])
    assert decide(shop.reviewer(), "A").outcome == "queued"


def test_a_record_that_changed_before_the_commit_is_not_overwritten(shop, office):
    shop.refund("A")
    with office.saver.claim_record("A") as session:
        decide(shop.reviewer(), "A")
        with pytest.raises(StaleRevisionError):
            session.commit([session.prepare_thread(session.thread)], durable=True)
    assert office.status("A") == "queued"


def test_of_reviewers_who_queue_and_run_at_once_one_wins(shop, office):
    reviewers = [office.backend(f"r{number}") for number in range(6)]
    barrier = threading.Barrier(len(reviewers))

    def approve(number, thread):
        request = Request(thread.thread_id, Resume(), thread.revision, here=number == 0)
        barrier.wait(60)
        try:
            receipt = reviewers[number].submit(request)
        except ConflictError:
            return 0
        assert receipt.run is None or receipt.run.wait(60)
        return 1

    orders = [f"order-{number}" for number in range(20)]
    with ThreadPoolExecutor(len(reviewers)) as pool:
        for order in orders:
            shop.refund(order)
            threads = [office.saver.get_thread(order)] * len(reviewers)
            assert sum(pool.map(approve, range(len(reviewers)), threads)) == 1
            assert len(office.log(order)) == 1
    shop.work()
    assert sorted(order for order, _ in shop.paid) == sorted(orders)
