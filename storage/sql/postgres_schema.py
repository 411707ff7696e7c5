"""What PostgreSQL needs beside the tables that both dialects have."""

from typing import Final

from pausepoint.storage.compact.backend import FIRST_TOKEN, FORMAT_VERSION
from pausepoint.storage.compact.listing import JOBS
from pausepoint.storage.sql.schema import FROM_FORMAT_1, SCHEMA, TOO_OLD

CHANNEL: Final = "pausepoint_jobs"

_IDENTITY: Final = "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY"
_TYPES: Final = {
    "reused_never": _IDENTITY,
    "serial": _IDENTITY,
    "text": 'TEXT COLLATE "C"',
    "blob": "BYTEA",
    "clustered": "",
    # One statement drops a thread's terms and adds its new ones, which a unique key would refuse.
    "terms_key": "",
}

# The row lock keeps the token until the commit ends. The shared lock is granted only if the
# claim's own exclusive one is gone.
_HOLD: Final = """
CREATE FUNCTION pausepoint_hold(BIGINT, BIGINT, BOOLEAN) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF NOT $3 THEN PERFORM set_config('synchronous_commit', 'off', true); END IF;
    PERFORM FROM pausepoint_threads WHERE key = $1 AND token = $2 FOR SHARE;
    IF NOT FOUND OR pg_try_advisory_xact_lock_shared($2) THEN RAISE 'claim lost'; END IF;
END $$"""

_NEW_JOB: Final = " OR ".join(
    f"(NEW.{job}_due < 0 AND NEW.{job}_due IS DISTINCT FROM OLD.{job}_due)" for job in JOBS
)
_NEW_IN_FORMAT_2: Final = (
    "CREATE INDEX pausepoint_thread_terms ON pausepoint_terms (thread, term, flags)",
    f"""CREATE FUNCTION pausepoint_wake() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN NOTIFY {CHANNEL}; RETURN NULL; END $$""",
    f"""CREATE TRIGGER pausepoint_new_job AFTER UPDATE ON pausepoint_threads
    FOR EACH ROW WHEN ({_NEW_JOB}) EXECUTE FUNCTION pausepoint_wake()""",
)

CREATE: Final = (
    *(statement.format_map(_TYPES) for statement in SCHEMA),
    _HOLD,
    *_NEW_IN_FORMAT_2,
    f"CREATE TABLE pausepoint_format AS SELECT {FORMAT_VERSION} AS version",
)

UPGRADE: Final = (
    # The new tables belong with the old ones, which need not be first on the search path.
    """SELECT set_config('search_path', relnamespace::regnamespace::text, true) FROM pg_class
    WHERE oid = 'pausepoint_threads'::regclass""",
    *(statement.format_map(_TYPES) for statement in FROM_FORMAT_1),
    *_NEW_IN_FORMAT_2,
    f"""CREATE FUNCTION pausepoint_refuse() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN RAISE '{TOO_OLD}'; END $$""",
    f"""CREATE TRIGGER pausepoint_old_release BEFORE INSERT OR UPDATE OF token ON pausepoint_threads
    FOR EACH ROW WHEN (NEW.token < {FIRST_TOKEN}) EXECUTE FUNCTION pausepoint_refuse()""",
    f"UPDATE pausepoint_format SET version = {FORMAT_VERSION}",
)
