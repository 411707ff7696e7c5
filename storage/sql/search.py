"""The queries that find a page of the inbox, or count threads, in both dialects."""

from __future__ import annotations

from typing import Any, Final

from pausepoint.storage.compact.listing import REPEATED, Order, Selection, TermRange
from pausepoint.storage.sql.changes import Statement

_HEAD: Final = (
    "FROM pausepoint_checkpoints WHERE thread = t.key AND ns = '' ORDER BY id DESC LIMIT 1"
)
HEAD_ID: Final = f"(SELECT id {_HEAD})"
HEAD_DATA: Final = f"(SELECT data {_HEAD})"
LISTED: Final = f"t.thread_id, t.token, t.status, t.updated_at, t.record, {HEAD_ID}, {HEAD_DATA}"
"""The columns of a `Listed`, from the threads as `t`."""


def _joined(separator: str, parts: list[Statement]) -> Statement:
    values = tuple(value for _, own in parts for value in own)
    return separator.join(sql for sql, _ in parts), values


def _in_range(table: str, terms: TermRange) -> Statement:
    sql = f"{table}.term >= ? AND {table}.term < ? AND {table}.flags & {terms.flag} > 0"
    if terms.excluded:
        return f"{sql} AND {table}.term <> ?", (terms.low, terms.high, terms.excluded)
    return sql, (terms.low, terms.high)


def _has(terms: TermRange, also: str = "") -> Statement:
    sql, values = _in_range("x", terms)
    # The offset keeps PostgreSQL from making this a join, for which it may read all terms.
    own = f"SELECT 1 FROM pausepoint_terms x WHERE thread = t.key AND {sql}{also} LIMIT 1 OFFSET 0"
    return f"EXISTS ({own})", values


def _terms_in(selection: Selection, terms: TermRange) -> Statement:
    sql, values = _in_range("d", terms)
    return f"FROM pausepoint_terms d WHERE status = ? AND {sql}", (selection.status, *values)


def _tests(selection: Selection, find: str) -> list[Statement]:
    columns: list[tuple[str, Any]] = [
        ("t.status = ?", selection.status),
        ("t.graph = ?", selection.graph),
        ("t.updated_at < ?", selection.changed_before),
        ("t.updated_at > ?", selection.changed_after),
        (f"{find}(t.nodes, ?) > 0", selection.node),
        *((f"{find}(t.search, ?) > 0", word) for word in selection.words),
    ]
    return [
        *((sql, (value,)) for sql, value in columns if value is not None),
        *map(_has, selection.has),
        *((f"NOT {sql}", values) for sql, values in map(_has, selection.lacks)),
    ]


def _without(selection: Selection, *known: TermRange | None) -> Selection:
    return selection._replace(has=tuple(terms for terms in selection.has if terms not in known))


def _threads_in(selection: Selection, terms: TermRange) -> Statement:
    """SQLite reads the tables of a CROSS JOIN in the order given."""
    sql, values = _terms_in(selection, terms)
    return f"(SELECT DISTINCT thread {sql}) found CROSS JOIN pausepoint_threads t", values


def size_of(selection: Selection, terms: TermRange, most: int) -> Statement:
    """How many terms a range holds, counted no further than `most`."""
    sql, values = _terms_in(selection, terms)
    return f"SELECT count(*) FROM (SELECT 1 {sql} LIMIT {most}) found", values


def count(selection: Selection, start: TermRange | None, find: str) -> Statement:
    """`start` is the range to go through, if there is one. `find` is the dialect's `instr`."""
    rest = _without(selection, start)
    if start is None:
        sql, values = _joined(" AND ", _tests(rest, find))
        return f"SELECT count(*) FROM pausepoint_threads t WHERE {sql}", values
    if rest == Selection(selection.status):
        # Telling threads apart takes five times as long as counting, and few of them need it.
        sql, values = _terms_in(selection, start)
        once = f"count(*) FILTER (WHERE flags < {REPEATED})"
        return (
            f"SELECT {once} + count(DISTINCT thread) FILTER (WHERE flags > {REPEATED}) {sql}",
            values,
        )
    where = _joined(" AND ", [("WHERE t.key = found.thread", ()), *_tests(rest, find)])
    return _joined(" ", [("SELECT count(*) FROM", ()), _threads_in(selection, start), where])


def page(selection: Selection, order: Order, start: TermRange | None, find: str) -> Statement:
    """Go through the few threads in `start` or, without it, along the index that gives `order`.

    The limit and the offset are left to be added to the values.
    """
    tables: list[Statement] = [("pausepoint_threads t", ())]
    tests = _tests(_without(selection, start, order.by), find)
    rank, key = "t.updated_at", "t.key"
    if start:
        tables = [_threads_in(selection, start)]
        tests.append(("t.key = found.thread", ()))
    if order.by:
        tables.insert(1 if start else 0, ("pausepoint_terms s", ()))
        rank, key = "s.term", "s.thread"
        earlier, values = _has(order.by, f" AND x.term {'>' if order.descending else '<'} s.term")
        tests += [
            ("s.thread = t.key", ()),
            _in_range("s", order.by),
            (f"(s.flags < {REPEATED} OR NOT {earlier})", values),
        ]
        # A test of the sorted field can mostly be settled in the index, without a look-up.
        for sql, values in (_in_range("s", terms) for terms in order.narrowed_by(selection)):
            tests.append((f"(s.flags > {REPEATED} OR {sql})", values))
        if not start:
            tests.append(("s.status = ?", (selection.status,)))
    way = "DESC" if order.descending else "ASC"
    found, values = _joined(" WHERE ", [_joined(" CROSS JOIN ", tables), _joined(" AND ", tests)])
    # The inner query skips along an index; only the page's own rows are fetched.
    sql = f"""SELECT {LISTED} FROM (
            SELECT {key} AS key, {rank} AS place FROM {found}
            ORDER BY {rank} {way}, {key} {way} LIMIT ? OFFSET ?) page
        CROSS JOIN pausepoint_threads t WHERE t.key = page.key
        ORDER BY page.place {way}, page.key {way}"""
    return sql, values
