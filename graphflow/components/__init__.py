"""Ready-made nodes: prompts, parsers, tool calls, and documents with their retrieval."""

from graphflow.components.document import Document
from graphflow.components.embedder import Embedder
from graphflow.components.loader import FileLoader, LoadError
from graphflow.components.parser import MessageParser, ParseError
from graphflow.components.prompt import ChatPrompt, Placeholder
from graphflow.components.retrieval.index import DocumentIndex
from graphflow.components.retrieval.multi_query import MultiQueryRetriever
from graphflow.components.retrieval.parents import ParentIndexer, ParentRetriever
from graphflow.components.retrieval.protocols import Indexer, Retriever
from graphflow.components.retrieval.router import RouterRetriever
from graphflow.components.splitter import TextSplitter
from graphflow.components.tools_node import ToolsNode

__all__ = [
    "ChatPrompt",
    "Document",
    "DocumentIndex",
    "Embedder",
    "FileLoader",
    "Indexer",
    "LoadError",
    "MessageParser",
    "MultiQueryRetriever",
    "ParentIndexer",
    "ParentRetriever",
    "ParseError",
    "Placeholder",
    "Retriever",
    "RouterRetriever",
    "TextSplitter",
    "ToolsNode",
]
