import pytest

from tests.console.office import Office

pytest.register_assert_rewrite("tests.console.backends.contract")


@pytest.fixture
def office(tmp_path):
    office = Office(tmp_path / "runs.db")
    yield office
    office.close()
