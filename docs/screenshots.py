"""Makes the pictures in docs/images from the real console, on the demo's threads."""

import asyncio
import re
import tempfile
from pathlib import Path

from pausepoint.console.desk import Desk
from pausepoint.console.tui.app import ConsoleApp
from pausepoint.demos import catalog
from pausepoint.storage import SqliteSaver

SIZE = (112, 32)
SHOTS = {
    "review": ("article-1", ""),
    "calls": ("refund-17", "e tab ctrl+u 6 0 ctrl+s"),
    "form": ("lease-3", "a s tab 4"),
    "history": ("article-2", "3 j"),
    "graph": ("research-4", "t 4"),
}
"""By file name: the thread to select, and the keys to press there."""


async def shoot(saver: SqliteSaver, thread_id: str, keys: str) -> str:
    desk = Desk(saver, catalog.graphs, reviewer="demo", label="demo.db")
    desk.graphs.load()
    app = ConsoleApp(desk)
    async with app.run_test(size=SIZE) as pilot:
        await app.main.go_to(thread_id)
        for key in ("", *keys.split()):
            await pilot.press(*filter(None, [key]))
            await pilot.pause(0.5)
        picture = app.export_screenshot(simplify=True)
    # The export would fetch a web font. A picture in the manual should fetch nothing.
    picture = re.sub(r"@font-face \{.*?\}", "", picture, flags=re.DOTALL)
    # Not every viewer keeps leading spaces, or stretches a font to the width of the cells.
    picture = picture.replace("<svg ", '<svg xml:space="preserve" ', 1)
    picture = picture.replace("font-size: 20px", "font-size: 20.26px")
    return picture.replace("Fira Code, monospace", "DejaVu Sans Mono, Menlo, Consolas, monospace")


def main() -> None:
    images = Path(__file__).parent / "images"
    images.mkdir(exist_ok=True)
    with (
        tempfile.TemporaryDirectory() as folder,
        SqliteSaver.from_conn_string(f"{folder}/demo.db") as saver,
    ):
        catalog.seed(saver)
        for name, shot in SHOTS.items():
            picture = asyncio.run(shoot(saver, *shot))
            (images / f"{name}.svg").write_text(picture, encoding="utf-8")


if __name__ == "__main__":
    main()
