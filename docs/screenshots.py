"""Makes the pictures in docs/images from the real console, on the demo's threads."""

import asyncio
import os
import re
import tempfile
from pathlib import Path

from pausepoint.console.project import Options, open_backend
from pausepoint.console.review.backend import Backend
from pausepoint.console.tui.app import ConsoleApp

SIZE = (126, 32)
SHOTS = {
    "review": ("", "j j j"),
    "inbox": ("graph:refunds sort:-amount", "space space space"),
    "draft": ('topic="year in review"', "tab z pagedown"),
    "calls": ("refund-17", "e tab ctrl+u 6 0 ctrl+s"),
    "form": ("lease-3", "a s tab 4"),
    "history": ("graph:analyst", "3 z T"),
    "graph": ("research-4", "t 4"),
}
"""By file name: the inbox's filter, and the keys to press then."""


async def shoot(backend: Backend, wanted: str, keys: str) -> str:
    app = ConsoleApp(backend)
    async with app.run_test(size=SIZE) as pilot:
        if ":" in wanted or "=" in wanted:
            await app.main.inbox.search(wanted)
        else:
            await app.main.inbox.reload(wanted or None)
        for key in keys.split():
            await pilot.pause(0.7)
            await pilot.press(key)
        await pilot.pause(1.5)
        picture = app.export_screenshot(title="pausepoint", simplify=True)
    # The export would fetch a web font. A picture in the manual should fetch nothing.
    picture = re.sub(r"@font-face \{.*?\}", "", picture, flags=re.DOTALL)
    # Not every viewer keeps leading spaces, or stretches a font to the width of the cells.
    picture = picture.replace("<svg ", '<svg xml:space="preserve" ', 1)
    picture = picture.replace("font-size: 20px", "font-size: 20.26px")
    return picture.replace("Fira Code, monospace", "DejaVu Sans Mono, Menlo, Consolas, monospace")


def main() -> None:
    images = Path(__file__).parent / "images"
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_DATA_HOME"] = folder
        with open_backend(Options(demo=True, reviewer="demo"), create=True) as backend:
            backend.graphs()
            for name, shot in SHOTS.items():
                picture = asyncio.run(shoot(backend, *shot))
                (images / f"{name}.svg").write_text(picture, encoding="utf-8")


if __name__ == "__main__":
    main()
