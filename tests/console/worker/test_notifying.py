import threading

import pytest

from pausepoint.console.review.errors import RequestError
from tests.console.office import decide
from tests.console.worker.mailbox import Mailbox
from tests.console.worker.shop import until


def test_a_message_names_the_action_and_how_to_open_it_and_holds_no_value(shop, mailbox):
    shop.refund("A", 4321)
    shop.work(notify=[mailbox.url])
    shop.work(notify=[mailbox.url])
    assert mailbox.messages == [
        "refunds: pay waits for a decision\nOpen it with: pausepoint show A"
    ]


def test_fields_are_sent_only_if_asked_for(shop, mailbox):
    shop.refund("A", 4321)
    shop.work(notify=[mailbox.url], notify_fields=True)
    assert "amount: 4321" in mailbox.messages[0]


def test_what_a_rule_decides_is_not_sent(shop, mailbox, office):
    shop.rules('when = "node:pay amount<=50"\nthen = "allow"')
    shop.refund("small", 20)
    shop.refund("large", 500)
    with shop.worker(notify=[mailbox.url]).running():
        until(lambda: mailbox.messages and office.status("small") == "done")
    assert [each.rpartition(" ")[2] for each in mailbox.messages] == ["large"]


def test_a_target_that_fails_is_tried_again_and_the_others_are_not(shop, mailbox):
    outcomes = iter([False, True])
    mailbox.accepts = lambda: next(outcomes)
    shop.refund("A")
    with Mailbox() as steady, shop.worker(notify=[mailbox.url, steady.url]).running():
        until(lambda: mailbox.messages)
    assert (len(mailbox.messages), len(steady.messages)) == (1, 1)


def test_a_target_that_hangs_delays_no_run(shop, mailbox, office):
    asked, release = threading.Event(), threading.Event()
    mailbox.accepts = lambda: asked.set() or release.wait(60)
    shop.refund("A")
    with shop.worker(notify=[mailbox.url], concurrency=1).running():
        assert asked.wait(60)
        decide(shop.reviewer(), "A")
        until(lambda: office.status("A") == "done")
        assert mailbox.messages == []
        release.set()


def test_a_bad_url_is_refused_by_its_place_without_showing_it(shop, mailbox):
    with pytest.raises(RequestError, match=r"URL 2 \(slak://\.\.\.\)") as refusal:
        shop.worker(notify=[mailbox.url, "slak://s3cret"])
    assert "s3cret" not in str(refusal.value)
