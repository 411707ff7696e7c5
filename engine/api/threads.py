"""The calls of a compiled graph that read a stored thread, or decide on it without running it."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any, TypeVar, Unpack, cast

from pausepoint.engine.api.calls import SignedOptions, as_context, reviewers_breakpoints
from pausepoint.engine.checkpoint.threads import Decision, Pause, Thread
from pausepoint.engine.config import merge_configs, thread_id_of
from pausepoint.engine.constants import Config
from pausepoint.engine.drivers.effects import Driver, Io, Steps
from pausepoint.engine.drivers.sync import SYNC, drive
from pausepoint.engine.persistence.proposing import code_fingerprint
from pausepoint.engine.primitives import StateSnapshot, StateUpdate
from pausepoint.engine.review import snapshots
from pausepoint.engine.superstep.context import Options, RunContext, Signature
from pausepoint.engine.topology.plan import Graph

T = TypeVar("T")
AnyConfig = Mapping[str, Any]
Supersteps = Sequence[Sequence[StateUpdate | tuple[Any, ...]]]

_PAGE = 64


class EditOptions(SignedOptions, total=False):
    context: Any
    """For the routers, which choose again on the edited state."""


async def off_loop(function: Callable[..., T], *args: Any, **kwargs: Any) -> T:
    """The async form of any call that only waits for the saver."""

    def steps(_driver: Driver) -> Steps[T]:
        result: T = yield Io(partial(function, *args, **kwargs))
        return result

    return await _on_loop(steps)


async def _on_loop(steps: Callable[[Driver], Steps[T]]) -> T:
    from pausepoint.engine.drivers import event_loop

    return await event_loop.complete(steps)


class ThreadCalls(Graph):
    def _full_config(self, config: AnyConfig) -> Config:
        return merge_configs(self.config, config)

    def _thread_id(self, config: AnyConfig) -> str:
        return thread_id_of(self._full_config(config))

    def _context(
        self, config: AnyConfig, context: Any = None, **signed: Unpack[SignedOptions]
    ) -> RunContext:
        options = Options.of(self, context=as_context(self, context), signature=Signature(**signed))
        return RunContext.of_root(self, self._full_config(config), options)

    def get_state(self, config: AnyConfig, *, subgraphs: bool = False) -> StateSnapshot:
        """The checkpoint that `config` names, or where its thread stands now."""
        return snapshots.get_state(self, self._full_config(config), subgraphs)

    async def aget_state(self, config: AnyConfig, *, subgraphs: bool = False) -> StateSnapshot:
        return await off_loop(self.get_state, config, subgraphs=subgraphs)

    def get_state_history(
        self,
        config: AnyConfig,
        *,
        filter: dict[str, Any] | None = None,
        before: Config | None = None,
        limit: int | None = None,
    ) -> Iterator[StateSnapshot]:
        """The thread's checkpoints on all branches, newest first."""
        config = self._full_config(config)
        return islice(snapshots.history(self, config, filter, before), limit)

    async def aget_state_history(
        self,
        config: AnyConfig,
        *,
        filter: dict[str, Any] | None = None,
        before: Config | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[StateSnapshot]:
        history = self.get_state_history(config, filter=filter, before=before, limit=limit)
        while page := await off_loop(lambda: list(islice(history, _PAGE))):
            for snapshot in page:
                yield snapshot

    def get_pause(self, config: AnyConfig) -> Pause | None:
        """What the thread waits for, or `None` if it is not paused."""
        saver = self.require_saver()
        return saver.get_pause(self._thread_id(config), saver.read)

    async def aget_pause(self, config: AnyConfig) -> Pause | None:
        return await off_loop(self.get_pause, config)

    def get_thread(self, config: AnyConfig) -> Thread | None:
        """The thread's record: its status, its revision and how it failed, if it did."""
        return self.require_saver().get_thread(self._thread_id(config))

    async def aget_thread(self, config: AnyConfig) -> Thread | None:
        return await off_loop(self.get_thread, config)

    def get_decisions(self, config: AnyConfig) -> list[Decision]:
        """Who decided what on the thread, newest first."""
        return self.require_saver().list_decisions(self._thread_id(config))

    async def aget_decisions(self, config: AnyConfig) -> list[Decision]:
        return await off_loop(self.get_decisions, config)

    def bulk_update_state(
        self, config: AnyConfig, supersteps: Supersteps, **options: Unpack[EditOptions]
    ) -> Config:
        """Store several supersteps of edits, all or none, and return the last one's config."""
        from pausepoint.engine.review import updates

        context = self._context(config, **options)
        return cast(Config, drive(updates.update(context, supersteps, SYNC)))

    async def abulk_update_state(
        self, config: AnyConfig, supersteps: Supersteps, **options: Unpack[EditOptions]
    ) -> Config:
        from pausepoint.engine.review import updates

        context = self._context(config, **options)
        return await _on_loop(partial(updates.update, context, supersteps))

    def update_state(
        self,
        config: AnyConfig,
        values: Any,
        as_node: str | None = None,
        task_id: str | None = None,
        **options: Unpack[EditOptions],
    ) -> Config:
        """Write `values` through the reducers, as `as_node`'s output if given. Nothing runs."""
        return self.bulk_update_state(config, [[(values, as_node, task_id)]], **options)

    async def aupdate_state(
        self,
        config: AnyConfig,
        values: Any,
        as_node: str | None = None,
        task_id: str | None = None,
        **options: Unpack[EditOptions],
    ) -> Config:
        return await self.abulk_update_state(config, [[(values, as_node, task_id)]], **options)

    def preview_update(
        self, config: AnyConfig, values: Any, as_node: str | None = None, *, context: Any = None
    ) -> StateSnapshot:
        """What `update_state` would lead to, with the same checks, and nothing stored."""
        from pausepoint.engine.review import updates

        steps = updates.preview(self._context(config, context), [[(values, as_node)]], SYNC)
        return cast(StateSnapshot, drive(steps))

    async def apreview_update(
        self, config: AnyConfig, values: Any, as_node: str | None = None, *, context: Any = None
    ) -> StateSnapshot:
        from pausepoint.engine.review import updates

        edits = [[(values, as_node)]]
        return await _on_loop(partial(updates.preview, self._context(config, context), edits))

    def get_fingerprint(self, thread: Thread) -> str | None:
        """Of this graph's code for what the thread proposes, to compare with the proposal's."""
        actions = thread.proposal.actions if thread.proposal else ()
        return code_fingerprint(self.plan, (each.path for each in actions)) if actions else None

    def reject(
        self,
        config: AnyConfig,
        note: str | None = None,
        *,
        expect: str | None = None,
        reviewer: str | None = None,
        as_graph: str | None = None,
        queued: bool = False,
    ) -> Config:
        """End the run without running what is pending."""
        from pausepoint.engine.review import decisions

        signed = Signature(expect, reviewer, note, as_graph, queued)
        return decisions.reject(self._context(config, **signed._asdict()))

    async def areject(self, config: AnyConfig, note: str | None = None, **signed: Any) -> Config:
        return await off_loop(self.reject, config, note, **signed)

    def fork(
        self,
        config: AnyConfig,
        thread_id: str,
        *,
        reviewer: str | None = None,
        note: str | None = None,
        as_graph: str | None = None,
    ) -> Config:
        """Copy a checkpoint and its past into a new thread, and return the copy's config."""
        from pausepoint.engine.review import decisions

        context = self._context(config, reviewer=reviewer, note=note, as_graph=as_graph)
        return decisions.fork(context, str(thread_id))

    async def afork(self, config: AnyConfig, thread_id: str, **signed: Any) -> Config:
        return await off_loop(self.fork, config, thread_id, **signed)

    def set_breakpoints(
        self,
        config: AnyConfig,
        before: str | Sequence[str],
        after: str | Sequence[str],
        **signed: Unpack[SignedOptions],
    ) -> None:
        """Make these the breakpoints in force on the thread, however it is resumed."""
        from pausepoint.engine.review import decisions

        wanted = reviewers_breakpoints(self.plan, before, after)
        decisions.set_breakpoints(self._context(config, **signed), wanted)

    async def aset_breakpoints(
        self,
        config: AnyConfig,
        before: str | Sequence[str],
        after: str | Sequence[str],
        **signed: Unpack[SignedOptions],
    ) -> None:
        await off_loop(self.set_breakpoints, config, before, after, **signed)
