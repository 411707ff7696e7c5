"""Completion in bash, which breaks a word at each `:`, `=` and `@`, as in a target or a URL."""

from __future__ import annotations

from click.shell_completion import BashComplete, CompletionItem


class WholeWords(BashComplete):
    """Joins the pieces again, and offers only the part of a word that bash will replace."""

    _kept = 0

    def get_completion_args(self) -> tuple[list[str], str]:
        args, incomplete = super().get_completion_args()
        words: list[str] = []
        after_break = False
        for piece in (*args, incomplete):
            is_break = bool(piece) and not piece.strip(":=@")
            if words and (is_break or after_break):
                words[-1] += piece
            else:
                words.append(piece)
            after_break = is_break
        self._kept = words[-1].rpartition("=")[2].rfind(":") + 1
        return words[:-1], words[-1]

    def format_completion(self, item: CompletionItem) -> str:
        return super().format_completion(CompletionItem(item.value[self._kept :], item.type))
