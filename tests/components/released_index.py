"""Run by the released code, to save an index file."""

import sys

import anyio

from graphflow.components import Document, DocumentIndex, TextSplitter
from tests.components.support import TopicEmbedder


async def main():
    index = DocumentIndex(sys.argv[1], embedder=TopicEmbedder())
    pets = Document("A cat.\n\nA car.", id="pets", metadata={"pages": [1, 2]})
    await index.add([*TextSplitter(size=8, overlap=0)([pets]), Document("A feline.", id="gone")])
    await index.delete(["gone"])


anyio.run(main)
