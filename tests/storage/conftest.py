import pytest

from tests.storage.savers import BUILT_IN, new_saver


@pytest.fixture(params=BUILT_IN)
def saver(request, tmp_path):
    with new_saver(request.param, tmp_path) as saver:
        yield saver


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs.db"
