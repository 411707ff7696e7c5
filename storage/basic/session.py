"""Claims within one process, and commits as calls of `put` and `put_writes`."""

from __future__ import annotations

import time
from _thread import allocate_lock
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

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
from pausepoint.engine.checkpoint.threads import Decision, Status, Thread, login_name
from pausepoint.engine.checkpoint.writer import NamespaceWriter, Step, TaskWrites
from pausepoint.engine.constants import Config
from pausepoint.engine.errors import UnstorableValueError
from pausepoint.engine.tuples import NamedTuple
from pausepoint.storage.basic.bookkeeping import (
    DECISION,
    NOTHING,
    OUTCOME,
    THREAD,
    as_stored,
    copy_checkpoint,
    record_id,
    records,
)
from pausepoint.storage.codec import decode, encode
from pausepoint.storage.codec.fingerprints import fingerprint
from pausepoint.storage.errors import claim_lost, no_checkpoint, unstorable, unstorable_key
from pausepoint.storage.format import BasicDecision, BasicRecord
from pausepoint.storage.lineage import Link, past_of
from pausepoint.storage.threads import awaiting_at_claim, outcomes_of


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
    status: Status | None = None
    """If it is the thread's record."""

    @property
    def order(self) -> int:
        """Each record is a call of its own, and the process may die between any two.

        So no answer may be stored before its decision, and no pause before its questions or
        after they were answered.
        """
        if self.name in (OUTCOME, DECISION):
            return 0 if self.name == OUTCOME else 1
        return 3 if self.status is None else 2 if self.status == "running" else 4


Calls = list[Put | Record]


def _copy(value: Any, channel: str | None = None) -> Any:
    try:
        return decode(encode(value))
    except UnstorableValueError as error:
        if channel == "Send":
            raise unstorable("the argument of a Send", error) from None
        if channel is None:
            raise unstorable("this step", error) from None
        raise unstorable_key(channel, error) from None


def _logged(decision: Decision) -> Record:
    entry = BasicDecision.of(replace(decision, account=decision.account or login_name()))
    return Record(None, DECISION, [(DECISION, _copy(list(entry)))])


def _with_outcome(logged: Record, outcome: str) -> Record:
    entry = BasicDecision(*logged.writes[0][1])._replace(outcome=outcome)
    return logged._replace(writes=[(DECISION, list(entry))])


class BasicWriter(NamespaceWriter):
    def __init__(self, session: BasicSession, ns: str) -> None:
        self.unloaded: dict[str, str] = {}
        self._session = session
        self._ns = ns
        self._config = checkpoint_config(session.thread_id, ns)
        self._values: dict[str, Any] = {}
        """Copies that no node can reach, which checkpoints share until a channel changes."""

    def fingerprint(self, value: Any) -> bytes:
        return fingerprint(value)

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
    def __init__(self, saver: Saver, thread_id: str, claims: dict[str, Session]) -> None:
        self.saver = saver
        self.thread_id = thread_id
        self.thread = None
        self._claims = claims
        self._lock = allocate_lock()
        self._head: str | None = None
        self._number = 0
        self._awaiting: Status | None = None
        self._waiting: list[Record] = []
        """Records of a thread that has no checkpoint yet for them to ride on."""

    def start(self, head: CheckpointTuple | None, thread: Thread | None) -> None:
        self.thread = thread
        self._awaiting = awaiting_at_claim(thread)
        if head:
            self._head = head.id
            self.count_past(head)

    def count_past(self, saved: CheckpointTuple) -> None:
        """Number new records above a checkpoint's own, even if the clock was set back."""
        with self._lock:
            self._number = max([self._number, *map(max, records(saved).values())])

    def writer(self, ns: str) -> BasicWriter:
        return BasicWriter(self, ns)

    def prepare_thread(self, thread: Thread) -> Calls:
        writes: list[Write] = [(THREAD, _copy(list(BasicRecord.of(thread))))]
        return [Record(None, THREAD, writes, thread.status)]

    def prepare_decision(self, decision: Decision) -> Calls:
        return [_logged(decision)]

    def prepare_copy(self, source_thread_id: str, checkpoint_id: str) -> Calls:
        history = self.saver.list_history(source_thread_id, ns=None)
        links = (Link(each.ns, each.id, each.parent_id, each.parents.get("")) for each in history)
        past = past_of(links, source_thread_id, checkpoint_id)
        calls: Calls = []
        for entry in (each for each in reversed(history) if (each.ns, each.id) in past):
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
                    self._put(call)
            new = self._with_outcomes([call for call in calls if isinstance(call, Record)])
            waiting, self._waiting = self._waiting + new, []
            for record in sorted(waiting, key=lambda record: record.order):
                self._put_record(record)
        return True

    def _put(self, call: Put) -> None:
        self.saver.put(*call)
        if not call.parent["configurable"]["checkpoint_ns"]:
            self._head = max(self._head or "", call.checkpoint["id"])

    def _with_outcomes(self, new: list[Record]) -> list[Record]:
        statuses = [record.status for record in new if record.status]
        logged = [place for place, record in enumerate(new) if record.name == DECISION]
        earlier, own, self._awaiting = outcomes_of(self._awaiting, statuses, bool(logged))
        if own is not None:
            new[logged[-1]] = _with_outcome(new[logged[-1]], own)
        return [Record(None, OUTCOME, [(OUTCOME, earlier)]), *new] if earlier else new

    def _put_record(self, record: Record) -> None:
        if record.config is None and self._head is None:
            self._waiting.append(record)
            return
        self._number = max(self._number + 1, time.time_ns() // 1000)
        self.saver.put_writes(
            record.config or checkpoint_config(self.thread_id, "", self._head),
            record.writes or cast(list[Write], [(NOTHING, None)]),
            record_id(record.name, self._number),
        )

    def release(self) -> None:
        with self._lock:
            if self._claims.get(self.thread_id) is self:
                del self._claims[self.thread_id]


class PreviewSession(BasicSession):
    """Reads a thread as a claim would, on any saver, but holds nothing and stores nothing."""

    def __init__(self, saver: Saver, thread_id: str) -> None:
        super().__init__(saver, thread_id, claims={})
        self.thread = saver.get_thread(thread_id)
        self.rules = saver.team.get_rules() if saver.team else None

    def commit(self, parts: Sequence[Calls], durable: bool = False, wait: bool = True) -> bool:
        return True
