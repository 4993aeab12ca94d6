"""Tells an index which files of a folder could not be read, so that they keep their chunks.

Only documents pass from a loader to an index, through splitters and the journal. So the paths
travel in their metadata, as one text, which any other indexer can store too.
"""

import json
from collections.abc import Collection, Sequence
from dataclasses import replace

from graphflow.messages.document import Document

_KEY = "unread_files"


def with_unread(documents: Sequence[Document], sources: Collection[str]) -> list[Document]:
    """The documents, of which some name the files that could not be read."""
    marked = list(documents)
    if sources:
        note = {_KEY: json.dumps(list(sources))}
        # Many have it, since a later node may drop some. If all had it, the size would multiply.
        with_text = [place for place, document in enumerate(marked) if document.text.strip()]
        for place in with_text[:: len(sources)]:
            marked[place] = replace(marked[place], metadata={**marked[place].metadata, **note})
    return marked


def take_unread(documents: Sequence[Document]) -> tuple[list[Document], set[str]]:
    """The documents without what `with_unread` added, and the paths that it named."""
    plain, notes = list(documents), set()
    for place, document in enumerate(documents):
        if _KEY in document.metadata:
            metadata = dict(document.metadata)
            notes.add(metadata.pop(_KEY))
            plain[place] = replace(document, metadata=metadata)
    return plain, {source for note in notes for source in json.loads(note)}
