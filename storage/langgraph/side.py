"""The side store: an ordinary Pausepoint saver for the claims, records and log of an app."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from hashlib import blake2b
from pathlib import Path

from pausepoint.engine.checkpoint.threads import Decision, Thread
from pausepoint.storage.compact.saver import CompactSaver
from pausepoint.storage.sql.sqlite import SqliteSaver


def file_in_data_folder(place: str) -> Path:
    from platformdirs import user_data_path

    digest = blake2b(place.encode(errors="replace"), digest_size=8).hexdigest()
    return user_data_path("pausepoint") / f"langgraph-{digest}.pausepoint"


class SideStore:
    """Reads a side store together with the file that release 0.1.0 kept in its place.

    That file is in one user's data folder, and is never written again.
    """

    def __init__(self, saver: CompactSaver, earlier_places: Iterable[str] = ()) -> None:
        self.saver = saver
        # Finding a place may take a connection, and most users have no such file at all.
        has_any = any(file_in_data_folder("").parent.glob("langgraph-*.pausepoint"))
        paths = [file_in_data_folder(place) for place in earlier_places] if has_any else []
        path = next(filter(Path.exists, paths), None)
        self._earlier = SqliteSaver(path, read_only=True) if path else None
        latest = self._earlier.list_decisions(limit=1, values=False) if self._earlier else []
        self._earlier_entries = latest[0].number if latest else 0

    def earlier_record(self, thread_id: str) -> Thread | None:
        """It has no part in the revision, which has to be the same on every machine."""
        record = self._earlier.get_thread(thread_id) if self._earlier else None
        if record is None or self.saver.get_thread(thread_id):
            return None
        return record._replace(serial=0)

    def list_decisions(
        self, thread_id: str | None, before: int | None, limit: int | None, values: bool
    ) -> list[Decision]:
        """The side store's entries are numbered on from the earlier ones."""
        offset = self._earlier_entries
        below = None if before is None else max(before - offset, 1)
        entries = self.saver.list_decisions(thread_id, before=below, limit=limit, values=values)
        if not self._earlier:
            return entries
        earlier = self._earlier.list_decisions(
            thread_id, before=min(before or offset + 1, offset + 1), limit=limit, values=values
        )
        return [*(replace(each, number=each.number + offset) for each in entries), *earlier][:limit]

    def close(self) -> None:
        self.saver.close()
        if self._earlier:
            self._earlier.close()
