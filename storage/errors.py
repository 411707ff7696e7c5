"""The storage errors that callers tell apart, and the messages that all savers share."""

from pausepoint.engine.constants import INTERRUPT, START
from pausepoint.engine.errors import (
    ClaimLostError,
    StaleRevisionError,
    StorageError,
    ThreadBusyError,
    UnknownCheckpointError,
    UnknownThreadError,
    UnstorableValueError,
)
from pausepoint.engine.errors import DisconnectedError as DisconnectedError


class LangGraphFileError(StorageError):
    """The file is a LangGraph SQLite database, which these savers leave untouched."""


def busy(thread_id: str) -> ThreadBusyError:
    return ThreadBusyError(
        f"Thread {thread_id!r} is held by another run or edit. Nothing ran and nothing was "
        "changed. Look at it again when that has finished."
    )


def changed(thread_id: str) -> StaleRevisionError:
    return StaleRevisionError(
        f"Thread {thread_id!r} changed after you opened it. Nothing was changed. Review it again."
    )


def claim_lost(thread_id: str) -> ClaimLostError:
    return ClaimLostError(
        f"This run no longer holds thread {thread_id!r}, so it has stopped and stored nothing "
        "more. Look at the thread before you retry it."
    )


def no_checkpoint(thread_id: str, checkpoint_id: str) -> UnknownCheckpointError:
    return UnknownCheckpointError(
        f"Thread {thread_id!r} has no checkpoint {checkpoint_id!r}. Nothing was changed."
    )


def unstorable(what: str, error: Exception) -> UnstorableValueError:
    return UnstorableValueError(f"Cannot store {what}. {error}")


def unstorable_key(channel: str, error: Exception) -> UnstorableValueError:
    reserved = {
        START: "the input",
        INTERRUPT: "a question",
        "__progress__": "an answer",
        "__memo__": "the result of a @task",
        "__routes__": "the argument of a Send",
    }
    return unstorable(reserved.get(channel, f"key {channel!r}"), error)


def newer_format(location: str, found: int, known: int) -> StorageError:
    return StorageError(
        f"{location} has format version {found}, and this Pausepoint reads version {known}. "
        "It was left as it is. Upgrade Pausepoint."
    )


def held_by_old_release(location: str) -> StorageError:
    return StorageError(
        f"{location} needs migrating to a newer format, but a Pausepoint 0.1.0 process is running "
        "one of its threads. Nothing ran and nothing was changed. Stop that process, or let it "
        "finish, and try again."
    )


def no_database(location: str) -> StorageError:
    return StorageError(
        f"There is no Pausepoint database at {location}. Nothing was created. Check the name, "
        "or start a run there."
    )


def disconnected(location: str, reason: object) -> DisconnectedError:
    return DisconnectedError(
        f"Cannot reach {location}: {str(reason).rstrip('.')}. Check the server and try again. "
        "A run that was cut off shows as crashed, and can be retried."
    )


def closed(location: str) -> StorageError:
    return StorageError(f"The saver for {location} is closed. Open a new one.")


def opened_read_only(location: str) -> StorageError:
    return StorageError(f"{location} was opened read-only. Nothing ran and nothing was changed.")


def no_thread(thread_id: str) -> UnknownThreadError:
    return UnknownThreadError(f"There is no thread {thread_id!r} in this database.")
