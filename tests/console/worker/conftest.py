import pytest

from tests.console.worker.mailbox import Mailbox
from tests.console.worker.shop import Shop


@pytest.fixture
def shop(office):
    shop = Shop(office)
    yield shop
    shop.may_pay.set()


@pytest.fixture
def mailbox():
    with Mailbox() as mailbox:
        yield mailbox
