import gc
import os
import signal

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from tests import servers

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# Hypothesis also draws from the literals of whichever modules are imported, so a test's examples
# would depend on the tests that ran before it. It has no setting for this.
providers.is_local_module_file = lambda path: False

# Tracing would send test runs to a server.
os.environ["LANGSMITH_TRACING"] = "false"

# A shell's background job ignores Ctrl-C, and so would the processes that tests send it to.
signal.signal(signal.SIGINT, signal.default_int_handler)

servers.Postgres.fsync = "off"
gc.set_threshold(20_000)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """More workers than cores, since many tests wait for a server, a screen or the disk."""
    return (os.cpu_count() or 1) + 2


def pytest_collection_finish():
    """Spares each later collection of garbage a walk through all that was imported."""
    gc.freeze()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """`langgraph dev` is slow to start, so one worker takes all the tests that need it."""
    for item in items:
        if item.nodeid.startswith("tests/console/backends/server/"):
            item.add_marker(pytest.mark.xdist_group("langgraph-dev"))
