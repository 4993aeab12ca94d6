"""A process that indexes one document again and again, once a line on stdin tells it to start."""

import sys

import anyio

from adk.stores import PostgresIndex, PostgresStore
from graphflow.components import Document, TextSplitter
from tests.components.support import TopicEmbedder


def version(writer, edit):
    """Chunks that all say whose they are, and how many of them there are."""
    count = 1 + (3 * writer + edit) % 7
    text = "\n\n".join([f"cat {writer} {edit} {count}"] * count)
    return TextSplitter(size=12, overlap=0)([Document(text, id="policy")])


async def main(url, writer):
    index = PostgresIndex(PostgresStore(url), embedder=TopicEmbedder())
    print(flush=True)
    input()
    for edit in range(8):
        await index.add(version(writer, edit))
        hits = await index.search("cat", top_k=99)
        assert len({hit.text for hit in hits}) == 1, hits
        assert len(hits) == int(hits[0].text.split()[-1]), hits


if __name__ == "__main__":
    anyio.run(main, sys.argv[1], int(sys.argv[2]))
