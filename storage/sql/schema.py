"""The tables, for both dialects. Each fills in the types between braces."""

from typing import Final

from pausepoint.storage.compact.listing import JOBS

_TIME: Final = "DOUBLE PRECISION"

_NEW_THREAD_COLUMNS: Final = (*(f"{job}_due {_TIME}" for job in JOBS), "proposal {blob}")
_NEW_LOG_COLUMNS: Final = ("outcome {text}", "summary {blob}")

_NEW_IN_FORMAT_2: Final = (
    "CREATE INDEX pausepoint_inbox ON pausepoint_threads (status, updated_at, key, graph)",
    # A thread that no worker serves is in none of these, and so pays nothing for them.
    *(
        f"""CREATE INDEX pausepoint_{job}_jobs ON pausepoint_threads (graph, {job}_due)
        WHERE {job}_due IS NOT NULL"""
        for job in JOBS
    ),
    """CREATE TABLE pausepoint_terms (
        thread BIGINT NOT NULL, term {text} NOT NULL, status {text} NOT NULL,
        flags INTEGER NOT NULL {terms_key}) {clustered}""",
    "CREATE INDEX pausepoint_search ON pausepoint_terms (status, term, thread, flags)",
    """CREATE TABLE pausepoint_team (
        kind {text} NOT NULL, name {text} NOT NULL, data {blob} NOT NULL,
        PRIMARY KEY (kind, name))""",
    f"""CREATE TABLE pausepoint_items (
        namespace {{text}} NOT NULL, key {{text}} NOT NULL, created_at {_TIME} NOT NULL,
        updated_at {_TIME} NOT NULL, data {{blob}} NOT NULL, PRIMARY KEY (namespace, key))""",
)

SCHEMA: Final = (
    f"""CREATE TABLE pausepoint_threads (
        key {{reused_never}}, thread_id {{text}} NOT NULL UNIQUE, token BIGINT NOT NULL,
        status {{text}}, updated_at {_TIME}, graph {{text}}, nodes {{text}}, search {{text}},
        record {{blob}}, {", ".join(_NEW_THREAD_COLUMNS)})""",
    """CREATE TABLE pausepoint_checkpoints (
        thread BIGINT NOT NULL, ns {text} NOT NULL, id {text} NOT NULL, data {blob} NOT NULL,
        PRIMARY KEY (thread, ns, id)) {clustered}""",
    """CREATE TABLE pausepoint_pieces (
        thread BIGINT NOT NULL, strand BIGINT NOT NULL, start BIGINT NOT NULL,
        data {blob} NOT NULL, PRIMARY KEY (thread, strand, start))""",
    """CREATE TABLE pausepoint_writes (
        thread BIGINT NOT NULL, ns {text} NOT NULL, checkpoint {text} NOT NULL,
        task {text} NOT NULL, transient INTEGER NOT NULL, data {blob} NOT NULL,
        PRIMARY KEY (thread, ns, checkpoint, task))""",
    "CREATE TABLE pausepoint_shapes (digest {blob} PRIMARY KEY, data {blob} NOT NULL)",
    f"""CREATE TABLE pausepoint_decisions (
        number {{serial}}, thread_id {{text}} NOT NULL, data {{blob}} NOT NULL, refs {{blob}},
        {", ".join(_NEW_LOG_COLUMNS)})""",
    "CREATE INDEX pausepoint_log ON pausepoint_decisions (thread_id, number)",
    *_NEW_IN_FORMAT_2,
)

FROM_FORMAT_1: Final = (
    # A 0.1.0 process that has lost its lock still commits while its token is in the row.
    "UPDATE pausepoint_threads SET token = 0 WHERE status = 'running'",
    *(f"ALTER TABLE pausepoint_threads ADD COLUMN {column}" for column in _NEW_THREAD_COLUMNS),
    *(f"ALTER TABLE pausepoint_decisions ADD COLUMN {column}" for column in _NEW_LOG_COLUMNS),
    "DROP INDEX pausepoint_inbox",
    *_NEW_IN_FORMAT_2,
)

TOO_OLD: Final = "it was migrated to a newer format, so upgrade Pausepoint"
"""What a trigger tells a 0.1.0 process that claims a thread. Each of its changes needs a claim."""
