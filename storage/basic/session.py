"""Claims within one process, and commits as calls of `put` and `put_writes`."""

from __future__ import annotations

import time
from _thread import allocate_lock
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

from pausepoint.engine.checkpoint.records import (
    CHECKPOINT_VERSION,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    Write,
    checkpoint_config,
    iso_time,
)
from pausepoint.engine.checkpoint.saver import Saver
from pausepoint.engine.checkpoint.session import Session
from pausepoint.engine.checkpoint.threads import Decision, Thread
from pausepoint.engine.checkpoint.writer import NamespaceWriter, Step, TaskWrites
from pausepoint.engine.constants import Config
from pausepoint.engine.errors import UnstorableValueError
from pausepoint.storage.basic.bookkeeping import (
    DECISION,
    NOTHING,
    THREAD,
    as_stored,
    copy_checkpoint,
    record_id,
    records,
)
from pausepoint.storage.codec import decode, encode
from pausepoint.storage.errors import claim_lost, no_checkpoint, unstorable, unstorable_key
from pausepoint.storage.lineage import past_of
from pausepoint.storage.threads import decision_fields, thread_fields


class Put(NamedTuple):
    parent: Config
    checkpoint: Checkpoint
    metadata: CheckpointMetadata
    new_versions: dict[str, int]


class Record(NamedTuple):
    """Writes for a checkpoint or, without a config, for the thread's head."""

    config: Config | None
    name: str
    writes: list[Write]
    order: int = 0


Calls = list[Put | Record]


def _copy(value: Any, channel: str | None = None) -> Any:
    try:
        return decode(encode(value))
    except UnstorableValueError as error:
        if channel == "Send":
            raise unstorable("the argument of a Send", error) from None
        raise (
            unstorable_key(channel, error) if channel else unstorable("this step", error)
        ) from None


def _logged(decision: Decision) -> Record:
    entry = [decision_fields(decision), decision.before, decision.after]
    return Record(None, DECISION, [(DECISION, _copy(entry))])


class BasicLane(NamespaceWriter):
    def __init__(self, session: BasicSession, ns: str) -> None:
        self.unloaded: dict[str, str] = {}
        self._session = session
        self._ns = ns
        self._config = checkpoint_config(session.thread_id, ns)
        self._values: dict[str, Any] = {}
        """Copies that no node can reach, which checkpoints share until a channel changes."""

    def load(self, checkpoint_id: str | None = None) -> CheckpointTuple | None:
        thread_id = self._session.thread_id
        saved = self._session.saver.get_tuple(checkpoint_config(thread_id, self._ns, checkpoint_id))
        if saved is None:
            return None
        self._session.count_past(saved)
        self._config = checkpoint_config(thread_id, self._ns, saved.id)
        self._values = saved.checkpoint["channel_values"]
        self.unloaded = {}
        return as_stored(saved, unloaded=self.unloaded)

    def mutated_in_place(self, values: Mapping[str, Any]) -> list[str]:
        def same(channel: str) -> bool:
            try:
                return encode(values[channel]) == encode(self._values[channel])
            except (KeyError, UnstorableValueError):
                return False

        return [channel for channel in values if not same(channel)]

    def prepare(
        self, step: Step, decision: Decision | None = None, edited: Collection[str] = ()
    ) -> Calls:
        old = self._values
        new = {k: v for k, v in step.values.items() if k in step.changed or k not in old}
        live: Checkpoint = {
            "v": CHECKPOINT_VERSION,
            "id": step.id,
            "ts": iso_time(step.ts),
            "channel_values": new,
            "channel_versions": step.versions,
            "versions_seen": step.seen,
            "pending_sends": step.sends,
            "triggered": step.triggered,
            "results": step.results,
            "notes": step.notes,
        }
        checkpoint = copy_checkpoint(live, _copy)
        kept = {
            name: value for name, value in old.items() if name in new or name not in step.changed
        }
        values = checkpoint["channel_values"] = kept | checkpoint["channel_values"]
        metadata = _copy({"source": step.source, "step": step.step, **step.metadata})
        versions = {name: step.versions[name] for name in step.changed if name in step.versions}
        calls: Calls = [Put(self._config, checkpoint, metadata, versions)]
        if decision:
            before = decision.before | {name: old[name] for name in edited if name in old}
            after = decision.after | {name: values[name] for name in edited if name in values}
            calls.append(_logged(replace(decision, before=before, after=after)))
        self._config = checkpoint_config(self._session.thread_id, self._ns, step.id)
        self._values = values
        return calls

    def prepare_writes(self, tasks: Sequence[TaskWrites]) -> Calls:
        return [
            Record(self._config, task, [(name, _copy(value, name)) for name, value in writes])
            for task, writes, _ in tasks
        ]


class BasicSession(Session):
    def __init__(self, saver: Saver, thread_id: str, claims: dict[str, BasicSession]) -> None:
        self.saver = saver
        self.thread_id = thread_id
        self.thread = None
        self._claims = claims
        self._lock = allocate_lock()
        self._head: str | None = None
        self._number = 0
        self._waiting: list[Record] = []
        """Records of a thread that has no checkpoint yet for them to ride on."""

    def start(self, head: CheckpointTuple | None, thread: Thread | None) -> None:
        self.thread = thread
        if head:
            self._head = head.id
            self.count_past(head)

    def count_past(self, saved: CheckpointTuple) -> None:
        """Number new records above a checkpoint's own, even if the clock was set back."""
        with self._lock:
            self._number = max([self._number, *map(max, records(saved).values())])

    def writer(self, ns: str) -> BasicLane:
        return BasicLane(self, ns)

    def prepare_thread(self, thread: Thread) -> Calls:
        writes: list[Write] = [(THREAD, _copy([thread_fields(thread), thread.shape]))]
        return [Record(None, THREAD, writes, -1 if thread.status == "running" else 1)]

    def prepare_decision(self, decision: Decision) -> Calls:
        return [_logged(decision)]

    def prepare_copy(self, source_thread_id: str, checkpoint_id: str) -> Calls:
        history = self.saver.list_history(source_thread_id, ns=None)
        calls: Calls = []
        for entry in past_of(history, source_thread_id, checkpoint_id):
            saved = self.saver.read(checkpoint_config(source_thread_id, entry.ns, entry.id))
            if saved is None:
                raise no_checkpoint(source_thread_id, entry.id)
            parent = checkpoint_config(self.thread_id, entry.ns, entry.parent_id)
            versions = saved.checkpoint["channel_versions"]
            calls.append(Put(parent, saved.checkpoint, saved.metadata, versions))
            config = checkpoint_config(self.thread_id, entry.ns, entry.id)
            calls += [Record(config, task, writes[0]) for task, writes in records(saved).items()]
        return calls

    def commit(self, parts: Sequence[Calls], durable: bool = False, wait: bool = True) -> bool:
        if not wait:
            return False
        calls = [call for part in parts for call in part]
        with self._lock:
            if self._claims.get(self.thread_id) is not self:
                raise claim_lost(self.thread_id)
            for call in calls:
                if isinstance(call, Put):
                    self.saver.put(*call)
                    if not call.parent["configurable"]["checkpoint_ns"]:
                        self._head = max(self._head or "", call.checkpoint["id"])
            waiting = self._waiting + [call for call in calls if isinstance(call, Record)]
            self._waiting = []
            # If the process dies halfway, no answer may be on record without its decision, and no
            # pause without its questions or after they were answered.
            waiting.sort(key=lambda record: (record.name != DECISION, record.order))
            for record in waiting:
                if record.config is None and self._head is None:
                    self._waiting.append(record)
                    continue
                self._number = max(self._number + 1, time.time_ns() // 1000)
                self.saver.put_writes(
                    record.config or checkpoint_config(self.thread_id, "", self._head),
                    record.writes or cast(list[Write], [(NOTHING, None)]),
                    record_id(record.name, self._number),
                )
        return True

    def release(self) -> None:
        with self._lock:
            if self._claims.get(self.thread_id) is self:
                del self._claims[self.thread_id]
