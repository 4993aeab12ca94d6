"""Ready-made nodes: prompts, parsers, tool calls, and documents with their retrieval."""

from graphflow.base.embedder import Embedder
from graphflow.components.flows import (
    Indexer,
    MultiQueryRetriever,
    ParentIndexer,
    ParentRetriever,
    Retriever,
    RouterRetriever,
)
from graphflow.components.folder_indexer import FolderIndexer, IndexReport
from graphflow.components.index import DocumentIndex
from graphflow.components.loader import FileLoader, LoadError, LoadResult
from graphflow.components.parser import MessageParser, ParseError
from graphflow.components.prompt import ChatPrompt, Placeholder
from graphflow.components.splitter import TextSplitter
from graphflow.components.tool_index import ToolIndex
from graphflow.components.tools_node import ToolsNode
from graphflow.messages.document import Document

__all__ = [
    "ChatPrompt",
    "Document",
    "DocumentIndex",
    "Embedder",
    "FileLoader",
    "FolderIndexer",
    "IndexReport",
    "Indexer",
    "LoadError",
    "LoadResult",
    "MessageParser",
    "MultiQueryRetriever",
    "ParentIndexer",
    "ParentRetriever",
    "ParseError",
    "Placeholder",
    "Retriever",
    "RouterRetriever",
    "TextSplitter",
    "ToolIndex",
    "ToolsNode",
]
