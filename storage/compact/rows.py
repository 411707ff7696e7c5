"""The stored form of a checkpoint, and the checksum on everything that is stored."""

from __future__ import annotations

from typing import Any, NamedTuple

from pausepoint.storage.format import SEAL_SIZE as SEAL_SIZE
from pausepoint.storage.format import CheckpointRow
from pausepoint.storage.format import Ref as Ref
from pausepoint.storage.format import Segment as Segment
from pausepoint.storage.format import damaged as damaged
from pausepoint.storage.format import pack as pack
from pausepoint.storage.format import seal as seal
from pausepoint.storage.format import unpack as unpack
from pausepoint.storage.format import unseal as unseal

Row = CheckpointRow


class Frame(NamedTuple):
    """The rows from a keyframe on, folded into one."""

    metadata: Ref
    channels: dict[str, list[Any]]
    seen: dict[str, Any]
