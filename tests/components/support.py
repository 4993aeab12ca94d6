import functools
import hashlib

from adk import stores
from callbacks import CallbackHandler
from graphflow.components import DocumentIndex
from tests import services

TOPICS = [("cat", "kitten", "feline"), ("car", "vehicle", "truck"), ("rain", "weather", "umbrella")]


class TopicEmbedder:
    """Each number counts the words of one topic, so synonyms meet."""

    def __init__(self, name="topics"):
        self.name, self.texts = name, []

    async def embed(self, texts):
        assert all(text.strip() for text in texts), "real servers refuse blank texts"
        self.texts += texts
        return [[sum(w in text.lower() for w in topic) for topic in TOPICS] for text in texts]


class Trace(CallbackHandler):
    """The steps that really ran, by their addresses below the root."""

    def __init__(self):
        self.started, self.failed = [], []

    def on_start(self, info, input):
        self.started.append((info.address.partition("/")[2], info.kind))

    def on_error(self, info, error, token):
        self.failed.append(info.address.partition("/")[2])


@functools.cache
def index_store(kind):
    server = services.pgvector_pooler() if kind == "pgbouncer" else services.pgvector_server()
    return stores.PostgresStore(server.url, schema=services.new_schema())


def open_index(kind, folder, name, embedder=None):
    """The index of this name for the test that owns `folder`."""
    if kind in ("memory", "file"):
        path = folder / "new folder" / name if kind == "file" else None
        return DocumentIndex(path, embedder=embedder)
    unique = hashlib.sha256(bytes(folder / name)).hexdigest()[:20]
    return stores.PostgresIndex(index_store(kind), unique, embedder=embedder)


def ids(documents):
    return [document.id for document in documents]
