"""Conversations, tools and a ready-made agent. These need the `agents` extra."""

from langchain_core.messages.tool import ToolOutputMixin

from pausepoint.engine.primitives import Command

# langchain turns whatever a tool returns into text, unless it has this base class. `Command`
# cannot name it where it is defined, because the engine must load without langchain.
Command.__bases__ += (ToolOutputMixin,)
