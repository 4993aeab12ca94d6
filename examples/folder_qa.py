"""Answer a question from a folder of text, PDF, Word, HTML, CSV and JSON files, with citations.

    python examples/folder_qa.py docs "How do I stop a prompt from expanding braces?"

With --index FILE the index is kept, and each run brings it in line with the folder.

With OPENAI_API_KEY or OPENAI_BASE_URL set, the model named by OPENAI_MODEL answers. Without them, a
scripted model quotes the best passage, so the example runs offline.
"""

import argparse
import os
import sys
from dataclasses import dataclass

import anyio

from graphflow import Chain, GraphflowError, Message, Runnable
from graphflow.components import (
    ChatPrompt,
    Document,
    DocumentIndex,
    FileLoader,
    FolderIndexer,
)
from graphflow.models import ChatModel, ModelRequest
from graphflow.providers import OpenAIChatModel, OpenAIResponsesModel
from graphflow.testing import ScriptedModel

PLACES = ("page", "row", "record")
PROMPT = ChatPrompt(
    (
        "system",
        "Answer from the passages alone, and cite each that you use by its label, such as "
        "[terms.pdf, page 2]. If they do not say, say so.",
    ),
    ("user", "{passages}\n\n---\nQuestion: {question}"),
)


@dataclass
class Evidence:
    question: str
    hits: list[Document]

    @property
    def passages(self) -> str:
        cited = (f"[{citation(hit)}]\n{hit.text}" for hit in self.hits)
        return "\n\n---\n".join(cited) or "No passage matches."


def citation(hit: Document) -> str:
    places = (f"{key} {hit.metadata[key]}" for key in PLACES if key in hit.metadata)
    return ", ".join([hit.metadata["source"], *places])


def as_asked(question: str) -> str:
    return question


def build(index: DocumentIndex, model: ChatModel) -> Runnable[str, Message]:
    return (
        Chain(str, name="folder_qa")
        .parallel({"question": as_asked, "hits": index.search}, into=Evidence)
        .then(PROMPT)
        .then(model)
        .compile()
    )


def quote_the_best_passage(request: ModelRequest) -> str:
    return request.messages[-1].text.partition("\n\n---\n")[0]


def choose_model() -> ChatModel:
    if os.environ.get("OPENAI_API_KEY") or os.environ.get("OPENAI_BASE_URL"):
        api = OpenAIChatModel if os.environ.get("OPENAI_BASE_URL") else OpenAIResponsesModel
        return api(os.environ.get("OPENAI_MODEL", "gpt-4o-mini"))
    return ScriptedModel(quote_the_best_passage)


async def main(folder: str, question: str, index_file: str | None) -> None:
    index = DocumentIndex(index_file)
    # The loader logs a warning for whatever it leaves out.
    await FolderIndexer(index, loader=FileLoader(within=folder))(folder)
    answerer = build(index, choose_model())
    async with answerer.stream(question) as chunks:
        async for chunk in chunks:
            print(chunk.text, end="", flush=True)
    print()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Answer a question from a folder of documents.")
    parser.add_argument("folder")
    parser.add_argument("question")
    parser.add_argument("--index", help="a file that keeps the index, for this folder alone")
    arguments = parser.parse_args()
    try:
        anyio.run(main, arguments.folder, arguments.question, arguments.index)
    except GraphflowError as error:
        sys.exit(str(error))
