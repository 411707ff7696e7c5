import pytest

from tests.console.desk.office import Office


@pytest.fixture
def office(tmp_path):
    office = Office(tmp_path / "runs.db")
    yield office
    office.close()
