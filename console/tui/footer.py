"""Textual's footer, made cheap to update."""

from typing import Any

from textual.widgets import Footer

_SHOWN = ("key", "key_display", "description", "action", "tooltip")


class KeyFooter(Footer):
    def __init__(self) -> None:
        super().__init__(show_command_palette=False)

    async def recompose(self) -> None:
        """Relabel the keys that are there. Mounting them anew takes longer than switching tabs."""
        if not self.is_attached:
            return
        wanted: list[Any] = list(self.compose())
        for index, key in enumerate(self.children):
            key.display = index < len(wanted)
            for name in _SHOWN if key.display else ():
                if getattr(key, name) != (value := getattr(wanted[index], name)):
                    setattr(key, name, value)
                    key.refresh(layout=True)
        await self.mount_all(wanted[len(self.children) :])
