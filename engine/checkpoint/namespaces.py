"""Namespaces: where in a thread a subgraph runs."""

from pausepoint.engine.constants import NS_SEPARATOR


def join_ns(outer: str, inner: str) -> str:
    return f"{outer}{NS_SEPARATOR}{inner}" if outer else inner


def shared_namespace(ns: str) -> str:
    """Where a subgraph that keeps its state between calls is stored: the path without task ids."""
    return NS_SEPARATOR.join(part.partition(":")[0] for part in ns.split(NS_SEPARATOR))


def is_within(ns: str, outer: str) -> bool:
    prefixes = outer + NS_SEPARATOR, shared_namespace(outer) + NS_SEPARATOR
    return (ns + NS_SEPARATOR).startswith(prefixes)


def node_path(ns: str) -> list[str]:
    """The nodes that a namespace passes through, without task ids and call numbers."""
    first, *rest = ns.split(NS_SEPARATOR)
    parts = [
        first,
        *(part for part in rest if not part.rpartition("/")[2].isdigit() or ":" in part),
    ]
    return [part.partition(":")[0] for part in parts if part]
