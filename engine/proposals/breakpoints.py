"""The breakpoints in force: the graph's, plus those a reviewer added, minus those cleared.

One inside a subgraph is named by its path, as `outer/inner`.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import TypeAlias

from pausepoint.engine.checkpoint.threads import Breakpoints, Settings

Sides: TypeAlias = tuple[Breakpoints, Breakpoints]
"""Before and after."""


def in_force(compiled: Sides, settings: Settings, nodes: Collection[str]) -> Sides:
    """For a root graph with these `nodes`. What the last call passed replaces `compiled`."""
    before, after = (
        _changed(base, added, cleared, nodes)
        for base, added, cleared in zip(
            _base(compiled, settings), settings.added, settings.cleared, strict=True
        )
    )
    return before, after


def in_subgraph(
    compiled: Sides, settings: Settings, path: Sequence[str], nodes: Collection[str]
) -> Sides:
    """For the subgraph with these `nodes` that is reached through the nodes of `path`."""
    prefix = "/".join((*path, ""))

    def inside(names: Breakpoints) -> Breakpoints:
        found = tuple(name.removeprefix(prefix) for name in names if name.startswith(prefix))
        return "*" if "*" in found else found

    before, after = (
        _changed(base, inside(added), inside(cleared), nodes)
        for base, added, cleared in zip(compiled, settings.added, settings.cleared, strict=True)
    )
    return before, after


def with_breakpoints(
    settings: Settings, compiled: Sides, wanted: Sides, nodes: Collection[str]
) -> Settings:
    """The settings under which exactly the `wanted` breakpoints are in force."""
    added: list[Breakpoints] = []
    cleared: list[Breakpoints] = []
    for base, earlier, names in zip(_base(compiled, settings), settings.added, wanted, strict=True):
        own = _listed(base, nodes)
        # One that a reviewer added stays theirs, even if a deploy has added it too.
        added.append(
            "*" if names == "*" else tuple(n for n in names if n not in own or n in earlier)
        )
        cleared.append(tuple(name for name in own if name not in _listed(names, nodes)))
    return settings._replace(
        interrupt_before=wanted[0],
        interrupt_after=wanted[1],
        added=(added[0], added[1]),
        cleared=(cleared[0], cleared[1]),
    )


def with_added(settings: Settings, more: Sides) -> Settings:
    added = joined(settings.added[0], more[0]), joined(settings.added[1], more[1])
    before, after = (
        () if names == "*" else tuple(name for name in cleared if name not in names)
        for cleared, names in zip(settings.cleared, more, strict=True)
    )
    return settings._replace(added=added, cleared=(before, after))


def removed(now: Sides, wanted: Sides, nodes: Collection[str]) -> Sides:
    before, after = (
        tuple(name for name in _listed(old, nodes) if new != "*" and name not in new)
        for old, new in zip(now, wanted, strict=True)
    )
    return before, after


def joined(first: Breakpoints, second: Breakpoints) -> Breakpoints:
    return "*" if first == "*" or second == "*" else tuple(dict.fromkeys((*first, *second)))


def _base(compiled: Sides, settings: Settings) -> Sides:
    before, after = settings.replaced
    return compiled[0] if before is None else before, compiled[1] if after is None else after


def _changed(
    base: Breakpoints, added: Breakpoints, cleared: Breakpoints, nodes: Collection[str]
) -> Breakpoints:
    if cleared:
        base = tuple(name for name in _listed(base, nodes) if name not in cleared)
    return joined(base, added) if added else base


def _listed(names: Breakpoints, nodes: Collection[str]) -> Collection[str]:
    return nodes if names == "*" else names
