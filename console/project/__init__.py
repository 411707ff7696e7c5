"""The user's project: its settings, its graphs and its database, made into a backend."""

from pausepoint.console.project.errors import GraphLoadError, SettingsError
from pausepoint.console.project.files import read_file, read_json, read_stream
from pausepoint.console.project.opening import open_backend
from pausepoint.console.project.settings import Options

__all__ = [
    "GraphLoadError",
    "Options",
    "SettingsError",
    "open_backend",
    "read_file",
    "read_json",
    "read_stream",
]
