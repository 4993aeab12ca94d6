"""Ready-made tools: files, a shell and a to-do list. Each is a handler, for `handlers=`."""

from adk.toolkits.files.local import LocalFiles
from adk.toolkits.files.memory import MemoryFiles
from adk.toolkits.files.text_folder import TextFolder
from adk.toolkits.shell import Shell
from adk.toolkits.todos import Todo, Todos

__all__ = ["LocalFiles", "MemoryFiles", "Shell", "TextFolder", "Todo", "Todos"]
