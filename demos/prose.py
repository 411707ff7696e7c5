"""Splitting and matching English text, which the demos do in place of a language model."""

import re

_COMMON = re.compile(
    "a|an|and|are|as|at|be|by|can|do|does|for|from|how|in|is|it|its|of|on|or|our|that|the|their|"
    "they|this|to|was|we|what|when|which|why|will|with|s"
)


def sentences(text: str) -> list[str]:
    return [part.strip() for part in re.split(r"(?<=[.!?])\s+|\n+", text) if part.strip()]


def terms(text: str) -> set[str]:
    """The words that carry meaning, in lower case and without a plural's `s`."""
    words = re.findall(r"[^\W_]+", text.lower())
    return {word.removesuffix("s") for word in words if not _COMMON.fullmatch(word)}
