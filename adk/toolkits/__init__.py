"""Ready-made tools: files, a shell and a to-do list. Each kit goes in an agent's `handlers=`."""

from adk.toolkits.files.local import LocalFiles
from adk.toolkits.files.memory import MemoryFiles
from adk.toolkits.shell import Shell
from adk.toolkits.todos import Todo, Todos

__all__ = ["LocalFiles", "MemoryFiles", "Shell", "Todo", "Todos"]
