"""Binding an approval to the defaults and keys that were shown, without storing them."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

from pausepoint.engine.checkpoint.tasks import digest_of


def default_digests(shown: Mapping[str, str]) -> dict[str, str]:
    """For a proposal, from the default of each unset key in words."""
    return {key: _digest(words, os.urandom(8).hex()) for key, words in shown.items()}


def changed_defaults(digests: Mapping[str, str], shown: Mapping[str, str]) -> str | None:
    """A sentence that names the unset keys whose default is no longer the one in the proposal."""
    changed = [
        key
        for key in {**digests, **shown}
        if digests.get(key) != _digest(shown.get(key, ""), digests.get(key, "").partition(":")[0])
    ]
    if not changed:
        return None
    return (
        f"The default of {', '.join(map(repr, changed))} changed after the run paused, so nothing "
        "was run. Review it again."
    )


def changed_keys(gone: Sequence[str], added: Sequence[str]) -> str | None:
    """A sentence for a state that has both lost and gained keys, as when one was renamed."""
    if not (gone and added):
        return None
    return (
        f"The state has lost {', '.join(map(repr, gone))} and gained {', '.join(map(repr, added))} "
        "since the run paused, so nothing was run. If a key was renamed, edit its value in. Review "
        "it again."
    )


def _digest(words: str, salt: str) -> str:
    return f"{salt}:{digest_of((salt + words).encode(errors='surrogatepass')).hex()}"
