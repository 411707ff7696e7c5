"""A real `langgraph dev` on loopback, which starts once for a test session."""

import functools
import json
import os
import shutil
import signal
import sys
import urllib.request
from pathlib import Path

from tests.servers import Server

HERE = Path(__file__).parent
GRAPHS = [
    "editorial", "asking", "nested", "stepwise", "plain", "refunds", "parallel", "outer", "gated",
    "parser", "sleeper", "limited", "charging", "jumping", "routed", "support", "held_agent",
    "deep", "misrouted", "live", "beside", "confirming",
]  # fmt: skip


class DevServer(Server):
    crash = signal.SIGKILL

    def __init__(self):
        super().__init__()
        self.url = f"http://127.0.0.1:{self.port}"
        (self.folder / "effects").mkdir()
        settings = {
            "dependencies": ["."],
            "graphs": {name: f"{HERE / 'graphs.py'}:{name}" for name in GRAPHS},
        }
        (self.folder / "langgraph.json").write_text(json.dumps(settings))

    def command(self):
        environment = {
            "EFFECTS": self.folder / "effects",
            "PYTHONPATH": HERE.parents[3],
            "LANGGRAPH_CLI_NO_ANALYTICS": "1",
            "LANGGRAPH_NO_VERSION_CHECK": "true",
            "LANGSMITH_TRACING": "false",
        }
        program = shutil.which("langgraph", path=os.path.dirname(sys.executable)) or "langgraph"
        options = "--no-browser --no-reload --allow-blocking --n-jobs-per-worker 8 --host 127.0.0.1"
        settings = (f"{name}={value}" for name, value in environment.items())
        return ["env", *settings, program, "dev", *options.split(), "--port", str(self.port)]

    def is_ready(self):
        try:
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with direct.open(f"{self.url}/ok", timeout=5):
                return True
        except OSError:
            return False

    def effects(self, thread_id):
        """What the nodes and tools of a thread have done, in order."""
        file = self.folder / "effects" / thread_id
        return file.read_text().splitlines() if file.exists() else []


@functools.cache
def dev_server():
    server = DevServer()
    server.start()
    return server
