"""Pure functions from what a backend shows to styled lines, for the TUI and the commands alike.

Styles are names (`lines.STYLES`), which each interface maps to its own colours.
"""
