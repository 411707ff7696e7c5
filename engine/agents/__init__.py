"""Conversations, tools and a ready-made agent. These need the `agents` extra."""
