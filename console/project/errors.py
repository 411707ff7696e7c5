"""What can be wrong before any thread is read."""

from pausepoint.engine.errors import PausepointError


class SettingsError(PausepointError):
    """An option, a variable or a file that cannot be used as it is."""


class GraphLoadError(PausepointError):
    """A target that gives no graph. Its cause, if it has one, is the user's own exception."""
