"""The client of a LangGraph server: where the API key may go, and what a failure means."""

from __future__ import annotations

import ipaddress
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Final, TypeAlias
from urllib.parse import SplitResult, urlsplit

from pausepoint.engine.errors import (
    PausepointError,
    StaleRevisionError,
    StorageError,
    ThreadBusyError,
    missing_extra,
)
from pausepoint.storage.errors import DisconnectedError

Json: TypeAlias = dict[str, Any]

KEY_VARIABLES: Final = ("LANGGRAPH_API_KEY", "LANGSMITH_API_KEY", "LANGCHAIN_API_KEY")
"""Those that LangGraph's SDK reads, in its order."""
CONNECT_SECONDS: Final = 5.0
ANSWER_SECONDS: Final = 30.0


class NotFoundError(StorageError):
    """The server answered 404."""


class RefusedError(StorageError):
    """The server has turned a request down, so that it had no effect."""


class DeniedError(RefusedError):
    """The server answered 403: it knows the key, and keeps this from its holder."""


class UnansweredError(DisconnectedError):
    """A request was sent, and may or may not have had its effect."""


class ServerFailedError(UnansweredError):
    """The server answered 500, as it does when a reducer or a router raises."""


class OvertakenError(StaleRevisionError):
    """Unlike other conflicts, this one is found after the request has reached the server."""


class Connection:
    """The SDK's clients, on a connection that follows no redirect and repeats no request."""

    def __init__(self, url: str) -> None:
        address = _checked_address(url)
        try:
            import httpx
            from langgraph_sdk.client import SyncLangGraphClient
        except ImportError:
            raise StorageError(str(missing_extra("A LangGraph server", "server"))) from None
        self.url = address.geturl().rstrip("/")
        self._variable, self._key = _api_key()
        self._sends_key = address.scheme == "https" or _is_loopback(address.hostname)
        self._http = httpx.Client(
            base_url=self.url,
            headers={"x-api-key": self._key} if self._key and self._sends_key else {},
            timeout=httpx.Timeout(ANSWER_SECONDS, connect=CONNECT_SECONDS),
            follow_redirects=False,
            trust_env=address.scheme == "https",  # A proxy would read the key of a plain request.
            event_hooks={"request": [self._check_request], "response": [self._check_response]},
        )
        self._client = SyncLangGraphClient(self._http)

    @contextmanager
    def client(self) -> Iterator[Any]:
        """The SDK's client. Whatever a call of it raises comes out as one of our errors."""
        import httpx

        try:
            yield self._client
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout) as error:
            raise DisconnectedError(
                f"Cannot reach the LangGraph server at {self.url}: {self._quoted(error)}. Check "
                "the URL, and that the server is running."
            ) from None
        except httpx.TimeoutException:
            raise UnansweredError(
                f"The server at {self.url} did not answer within {ANSWER_SECONDS:g} s."
            ) from None
        except httpx.HTTPError as error:
            raise UnansweredError(
                f"The connection to {self.url} broke: {self._quoted(error)}. The server may be "
                "restarting."
            ) from None
        except ValueError as error:
            if isinstance(error, PausepointError):
                raise
            raise UnansweredError(
                f"The answer of {self.url} cannot be read: {self._quoted(error)}. Check that the "
                "URL is that of a LangGraph server's API."
            ) from None

    def listed(
        self, read: Callable[..., Any], first: int, largest: int | None = None
    ) -> Iterator[Json]:
        """All items, from `read(client, limit=, offset=)`. Pages grow up to `largest`."""
        offset, limit = 0, first
        while True:
            with self.client() as client:
                if not isinstance(page := read(client, limit=limit, offset=offset), list):
                    raise ValueError("it is not a list")
            yield from page
            if len(page) < limit:
                return
            offset, limit = offset + limit, min(limit * 4, largest or first)

    def close(self) -> None:
        self._http.close()

    def _check_request(self, request: Any) -> None:
        """The SDK reconnects a stream to wherever the server's `Location` says."""
        here, there = self._http.base_url, request.url
        if (there.scheme, there.netloc) != (here.scheme, here.netloc):
            raise RefusedError(f"The server at {self.url} points elsewhere, which is not followed.")

    def _check_response(self, response: Any) -> None:
        if response.is_success:
            return
        response.read()
        if response.is_server_error and (stream := response.extensions.get("network_stream")):
            stream.close()  # The server drops it after an error of its own, without saying so.
        raise self._error_of(response)

    def _error_of(self, response: Any) -> PausepointError:
        server, code = f"The server at {self.url}", response.status_code
        if code in (401, 403):
            kind = DeniedError if code == 403 else RefusedError
            return kind(f"{server} denied access ({code}). {self._key_advice()}")
        if code == 404:
            return NotFoundError(
                f"{server} does not have what was asked for (404): {self._detail(response)}. "
                "Check that the URL is that of a LangGraph server's API."
            )
        if code == 409:  # Its own words quote the whole run, with its config.
            return ThreadBusyError(
                "The server is running that thread, or has just changed it (409). Nothing was "
                "changed. Look at it again when that has finished."
            )
        if code == 429:
            delay = response.headers.get("retry-after", "")
            when = f"in {delay} s" if delay.isdigit() else "in a moment"
            return RefusedError(f"{server} is limiting requests (429). Try again {when}.")
        if code < 400:
            return RefusedError(
                f"{server} redirects to {self._quoted(response.headers.get('location'))}. That is "
                "not followed, so that your API key goes nowhere else. Give --db the final URL."
            )
        if code < 500:
            return RefusedError(f"{server} refused a request ({code}): {self._detail(response)}.")
        if code == 500:
            return ServerFailedError(f"{server} failed (500). Its own log has the cause.")
        return UnansweredError(f"{server} is not available ({code}). It may be restarting.")

    def _key_advice(self) -> str:
        if not self._key:
            return f"Set {KEY_VARIABLES[0]} to an API key for it."
        if not self._sends_key:
            return "An API key is not sent to another machine over plain HTTP. Use https://."
        return f"Check that the key in {self._variable} is valid for it."

    def _detail(self, response: Any) -> str:
        with suppress(ValueError, TypeError, KeyError):
            return self._quoted(response.json()["detail"])
        return self._quoted(response.reason_phrase)

    def _quoted(self, words: object) -> str:
        text = str(words).replace(self._key, "[the API key]") if self._key else str(words)
        return " ".join(text.split())[:300].rstrip(".") or type(words).__name__


def _checked_address(url: str) -> SplitResult:
    """No message quotes the URL, which may have a secret in it."""
    try:
        address = urlsplit(url.strip())
        is_whole = address.hostname and address.port != 0 and url.strip().isprintable()
    except ValueError:
        is_whole = False
    if not is_whole or address.scheme not in ("http", "https") or " " in address.netloc:
        raise StorageError("That is not a server's URL. Write it as http://127.0.0.1:2024.")
    if "@" in address.netloc or address.query or address.fragment:
        raise StorageError(
            "A server's URL cannot have a login, a ? or a #. Give only the address of its API, "
            f"and put the API key in {KEY_VARIABLES[0]}."
        )
    return address


def _api_key() -> tuple[str, str]:
    """The variable that holds the key, and the key."""
    for variable in KEY_VARIABLES:
        if key := os.environ.get(variable, "").strip().strip("\"'"):
            if not (key.isascii() and key.isprintable()):
                raise StorageError(f"{variable} has a character that no API key has. Set it again.")
            return variable, key
    return "", ""


def _is_loopback(host: str | None) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host or "").is_loopback
    return host == "localhost"
