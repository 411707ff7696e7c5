"""Conditional edges."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from pausepoint.engine.checkpoint.format import Target
from pausepoint.engine.constants import START
from pausepoint.engine.errors import suggest
from pausepoint.engine.primitives import Send
from pausepoint.engine.topology.actions import Action
from pausepoint.engine.tuples import NamedTuple

PathMap = Mapping[Any, str] | Sequence[str] | None


class BranchSpec(NamedTuple):
    """A router, the node that each of its results stands for, and the state class it reads."""

    path: Any
    ends: dict[Hashable, str] | None
    input_schema: Any = None

    @classmethod
    def from_path(
        cls, path: Any, path_map: PathMap = None, infer_schema: bool = False
    ) -> BranchSpec:
        """Without a `path_map`, the ends are those of a `Literal` return type, or unknown."""
        action = Action(path)
        if isinstance(path_map, Mapping):
            ends = dict(path_map)
        else:
            ends = {name: name for name in path_map or action.literal_results()}
        return cls(path, ends or None, action.input_schema if infer_schema else None)

    def targets(self, source: str, result: Any) -> list[Target]:
        """The nodes and Sends that the router's result stands for."""
        ends = self.ends
        targets = []
        for choice in result if isinstance(result, (list, tuple)) else (result,):
            if ends is not None and not isinstance(choice, Send):
                if choice not in ends:
                    raise KeyError(
                        f"The router after {source!r} returned {choice!r}, which is not in its "
                        f"path map. {suggest(choice, map(str, ends))}"
                    )
                choice = ends[choice]
            if choice is None or choice == START:
                raise ValueError(
                    f"The router after {source!r} returned {choice!r}. Return a node's name, END, "
                    "a Send, or a list of these."
                )
            targets.append(choice)
        return targets
