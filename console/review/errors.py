"""Why a backend refuses. In each case nothing ran and nothing was changed."""

from pausepoint.engine.errors import PausepointError


class RequestError(PausepointError):
    """A request that makes no sense as it stands."""


class ReadOnlyError(RequestError):
    """The source was opened for browsing only."""


class UnavailableError(RequestError):
    """Something that this kind of source does not have."""


class NoGraphError(RequestError):
    """No loaded graph, or more than one, fits the thread."""


class OtherGraphError(NoGraphError):
    """The only graph that fits has another name. `Request.as_graph = candidate` runs it there."""

    def __init__(self, message: str, candidate: str) -> None:
        super().__init__(message)
        self.candidate = candidate


class AnswerNeededError(RequestError):
    """A question that proposes nothing, so there is nothing to approve."""


class ConfirmationNeededError(RequestError):
    """The message is a question for the reviewer. On a yes, submit again with `confirmed`."""


class FieldError(RequestError):
    """A value that does not fit its schema, at `path` within it."""

    def __init__(self, path: tuple[str | int, ...], problem: str) -> None:
        super().__init__(f"{'.'.join(map(str, path))}: {problem}" if path else problem)
        self.path = path


def explain(error: BaseException) -> str:
    """An error as a sentence. Ours are written for people; one from a graph needs its type."""
    return str(error) if isinstance(error, PausepointError) else f"{type(error).__name__}: {error}"


def cause_of(error: BaseException) -> str:
    """An error from the user's code on one line, to be quoted in a refusal."""
    return " ".join(explain(error).split())[:400]
