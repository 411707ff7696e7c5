"""The State tab: every channel of one checkpoint, with its versions."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from pausepoint.console.desk import Channel, Desk, Frame, HistoryEntry, node_name, node_path
from pausepoint.console.tui.ink import Line, joined, spread, wrap
from pausepoint.console.tui.items import BLANK, Block, Item, heading, text
from pausepoint.console.tui.tabs.tab import Reading, Tab
from pausepoint.console.tui.tree import Part, Tree, about_of, is_short, shown_channel


class Subgraph(NamedTuple):
    ns: str


class StateTab(Tab):
    title = "State"
    hints = ("e", "E", "enter", "w", "i", "y", "d")

    def __init__(self, desk: Desk, ask_for_more: Callable[[], object]) -> None:
        super().__init__(desk, ask_for_more)
        self.internals = False
        self.visiting: HistoryEntry | None = None
        """A checkpoint of the history to show in place of the head."""
        self.frames: dict[str, Frame] = {}
        self.writers: dict[str, dict[str, HistoryEntry]] = {}
        self._fetched: object = None

    def fetch(self, reading: Reading) -> bool:
        review, visiting = reading.review, self.visiting
        opened = {frame.ns for frame in review.held[:1]}
        inner = [ns for ns in review.subgraphs if (Subgraph(ns) in self.toggled) != (ns in opened)]
        if self._fetched == (wanted := (review.revision, visiting, inner)):
            return False
        if visiting:
            frames = [self.desk.frame(review, visiting.ns, visiting.id)]
        else:
            frames = [review.head, *(self.desk.frame(review, ns) for ns in inner)]
        self.writers = {frame.ns: self.desk.last_writes(review, frame) for frame in frames}
        self.frames, self._fetched = {frame.ns: frame for frame in frames}, wanted
        return True

    def blocks(self, reading: Reading) -> Iterator[Block]:
        if not self.frames:
            return
        if visiting := self.visiting:
            place = " › ".join((*node_path(visiting.ns), f"step {visiting.step}"))
            yield heading(
                f"At {place}", ("  esc returns · an edit branches", "dim"), style="human bold"
            )
        yield from self._channels(next(iter(self.frames.values())))
        for ns in () if visiting else reading.review.subgraphs:
            mark = "▾" if ns in self.frames else "▸"
            task = (f"  {ns.rpartition(':')[2][:8]}", "dim")
            yield heading(f"{mark} In {' › '.join(node_path(ns))}", task, key=Subgraph(ns))
            if ns in self.frames:
                yield from self._channels(self.frames[ns])

    def _channels(self, frame: Frame) -> Iterator[Block]:
        tree = Tree(frame.ns, self.toggled)
        channels = sorted(frame.channels, key=lambda channel: channel.internal)
        if not (frame.values or self.internals or any(each.default for each in channels)):
            yield text(("The state is empty.", "dim"))
        for channel in channels:
            if self.internals or not channel.internal:
                writer = self.writers.get(frame.ns, {}).get(channel.name)
                yield _channel_item(frame.ns, channel, writer)
                if not is_short(channel.value):
                    yield from tree.body((channel.name,), channel.value)
                yield BLANK


def _channel_item(ns: str, channel: Channel, writer: HistoryEntry | None) -> Item:
    version = "never written" if channel.version is None else f"version {channel.version}"
    by = f"step {writer.step}" if writer else ""
    if writer and len(writer.nodes) == 1:
        by += f" by {node_name(writer.nodes[0])}"
    seen = ", ".join(f"{node_name(node)} saw {saw}" for node, saw in channel.seen.items())
    kind = f"{channel.kind}({channel.reducer})" if channel.reducer else channel.kind
    size = "" if is_short(channel.value) else about_of(channel.value)
    facts = joined((each or "", "dim") for each in (by, kind, channel.declared, seen))

    def draw(width: int) -> list[Line]:
        name = [
            (channel.name, "bold" if channel.internal else "key bold"),
            (f"  {size}", "dim italic"),
        ]
        lines = [spread(name, [(version, "")], width)]
        lines += wrap(facts, width, ("  ", "")) if facts else []
        if is_short(channel.value) and not (channel.internal and channel.value is None):
            lines += wrap([shown_channel(channel)], width, ("  ", ""))
        return lines

    return Item(draw, Part(ns, (channel.name,)), channel.value)
