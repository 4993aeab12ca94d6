"""Notes from a loader to an index, about the files that yield no chunks.

Only documents pass from a loader to an index, through splitters and the journal. So a note travels
in other documents' metadata, as JSON text, which any other indexer can store too.
"""

import json
from collections.abc import Collection, Sequence
from dataclasses import replace

from graphflow.messages.document import Document

UNREAD = "unread_files"
"""These files keep their chunks."""
EMPTY = "empty_files"
"""These files lose their chunks."""


def with_note(documents: Sequence[Document], key: str, paths: Collection[str]) -> list[Document]:
    """The documents, of which some have the paths in their metadata."""
    marked = list(documents)
    if paths:
        note = {key: json.dumps(list(paths))}
        # A splitter drops a document without text.
        places = [place for place, document in enumerate(marked) if document.text.strip()]
        # Many have it, since a later node may drop some. If all had it, the size would multiply.
        for place in (places or range(len(marked)))[:: len(paths)]:
            marked[place] = replace(marked[place], metadata={**marked[place].metadata, **note})
    return marked


def take_note(documents: Sequence[Document], key: str) -> tuple[list[Document], set[str]]:
    """The documents without what `with_note` added, and the paths that it named."""
    plain, notes = list(documents), set()
    for place, document in enumerate(documents):
        if key in document.metadata:
            metadata = dict(document.metadata)
            notes.add(metadata.pop(key))
            plain[place] = replace(document, metadata=metadata)
    return plain, {path for note in notes for path in json.loads(note)}
