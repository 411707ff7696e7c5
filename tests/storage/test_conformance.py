import pytest

from pausepoint.storage.conformance import SaverConformance
from tests.storage.savers import BUILT_IN, new_saver


class TestEverySaver(SaverConformance):
    @pytest.fixture(params=[*BUILT_IN, "four", "serialising"])
    def saver(self, request, tmp_path):
        with new_saver(request.param, tmp_path) as saver:
            yield saver
