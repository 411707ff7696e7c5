"""LangGraph files to read. Those under databases/ were written by the release in their name."""

import shutil
from pathlib import Path

from pausepoint.engine.proposals.entries import log_entry

RELEASES = ("0.2.14", "0.2.76", "0.6.11", "1.3.6")


def copy_of(release, folder):
    return Path(shutil.copy(Path(__file__).parent / "databases" / f"{release}.db", folder))


class Mirror:
    """A cipher for LangGraph's `EncryptedSerializer`."""

    def encrypt(self, plaintext):
        return "mirror", plaintext[::-1]

    def decrypt(self, name, ciphertext):
        return ciphertext[::-1]


def record(reader, thread_id, action, **changes):
    """Store a decision and the thread's record in the side store, as the console does."""
    session = reader.side_store.claim(thread_id)
    try:
        derived = reader.derive(thread_id, session.thread)
        entry = session.prepare_decision(log_entry(derived.thread(), action, "kim"))
        session.commit([session.prepare_thread(derived.next_record(**changes)), entry])
    finally:
        session.release()
