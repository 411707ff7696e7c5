"""Commands to one Redis server, with its failures as `StorageError`s."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Final
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry

from pausepoint.engine.errors import StorageError
from pausepoint.storage.errors import closed, disconnected
from pausepoint.storage.location import check_url

_DEFAULTS: Final[dict[str, Any]] = {"socket_connect_timeout": 5, "socket_timeout": 30}
_UNREADABLE: Final = (
    "The Redis URL cannot be read. Write redis://user:password@host:port/0, with any special "
    "character of the password percent-encoded."
)


def _options(url: str) -> dict[str, Any]:
    try:
        parts = urlsplit(url)
        number = parts.path.strip("/")
        if parts.scheme != "unix" and number and not number.isdecimal():
            raise StorageError(_UNREADABLE)
        given: dict[str, Any] = parse_url(url)  # type: ignore[no-untyped-call]
    except (ValueError, TypeError):
        given = {}
    if not given:  # Raised here, since the driver's own message may quote part of a password.
        raise StorageError(_UNREADABLE)
    # An app's URL may ask for text, or for a command to be sent again. Neither suits a commit.
    fixed = {"decode_responses": False, "encoding": "utf-8", "retry": Retry(NoBackoff(), 0)}
    return _DEFAULTS | given | fixed | {"protocol": 2}


def _pool(options: dict[str, Any]) -> redis.ConnectionPool:
    """Each thread that is sending gets a connection, or waits for one if the URL sets a limit."""
    kind: type[redis.ConnectionPool] = redis.ConnectionPool
    defaults: dict[str, Any] = {"max_connections": 2**31}
    if "max_connections" in options:
        kind, defaults = redis.BlockingConnectionPool, {"timeout": 30}
    try:
        pool = kind(**defaults | options)
        pool.connection_class(**pool.connection_kwargs)  # It does not connect yet.
    except (TypeError, ValueError, AttributeError, redis.RedisError) as error:
        unknown = re.search(r"unexpected keyword argument '(\w+)'", str(error))
    else:
        return pool
    if unknown:
        raise StorageError(f"The Redis URL has an unknown option, {unknown[1]!r}. Remove it.")
    raise StorageError("An option of the Redis URL has a value that redis-py does not take.")


class Client:
    def __init__(self, url: Any) -> None:
        if not isinstance(url, str):
            raise StorageError('RedisSaver needs a URL: write RedisSaver("redis://host:6379/0").')
        check_url(url)
        options, parts = _options(url), urlsplit(url)
        self.location = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        self.user = str(options.get("username") or "default")
        self._redis = redis.Redis.from_pool(_pool(options))
        # Replies stay as the server sends them, whichever redis-py this is.
        self._redis.response_callbacks.clear()
        self._scripts: dict[str, bytes] = {}
        self._closed = False

    def close(self) -> None:
        self._closed = True
        self._redis.close()

    def _call(self, work: Callable[..., Any], *arguments: Any) -> Any:
        if self._closed:
            raise closed(self.location)
        try:
            return work(*arguments)
        except redis.AuthenticationError:
            reason = "the user name or password was not accepted"
        except (redis.ConnectionError, redis.TimeoutError) as error:
            raise disconnected(self.location, error) from error
        except redis.RedisError as error:
            # An error about a command may quote its arguments.
            reason = str(error).rpartition("caused error: ")[2].partition(", with args")[0]
        raise StorageError(
            f"{self.location} refused a request: {reason.rstrip('.')}. Its data is as it was."
        )

    def send(self, *command: Any) -> Any:
        return self._call(self._redis.execute_command, *command)

    def send_each(self, commands: Sequence[Sequence[Any]]) -> list[Any]:
        """In one round trip. Other clients' commands may come between them."""
        pipeline = self._redis.pipeline(transaction=False)
        for command in commands:
            pipeline.execute_command(*command)  # type: ignore[no-untyped-call]
        return list(self._call(pipeline.execute))

    def fields(self, key: str, names: Sequence[Any]) -> list[Any]:
        """Of one hash, as of one moment."""
        return list(self.send("HMGET", key, *names)) if names else []

    @cached_property
    def may_run_scripts(self) -> bool:
        def try_one() -> bool:
            try:
                return bool(self._run("#!lua flags=no-writes\nreturn 1", ()))
            except redis.exceptions.NoPermissionError:
                return False

        return bool(self._call(try_one))

    def run(self, script: str, *arguments: Any) -> Any:
        return self._call(self._run, script, arguments)

    def _run(self, script: str, arguments: Sequence[Any]) -> Any:
        send: Callable[..., Any] = self._redis.execute_command
        if digest := self._scripts.get(script):
            try:
                return send("EVALSHA", digest, 0, *arguments)
            except redis.exceptions.NoScriptError:
                pass  # The server has restarted, and nothing ran.
        digest = self._scripts[script] = send("SCRIPT LOAD", script)
        return send("EVALSHA", digest, 0, *arguments)
