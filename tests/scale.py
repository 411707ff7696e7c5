"""How long the tests marked `soak` run."""

import os


def scale(short, full):
    return full if os.environ.get("PAUSEPOINT_SOAK") else short
