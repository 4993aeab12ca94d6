"""Asking one question in several ways."""

import re
from collections.abc import Sequence
from typing import Any

from graphflow.base.language import Phrase
from graphflow.base.validate import check_counts, check_limits
from graphflow.components.document import Document
from graphflow.components.retrieval.flow import Flow, fused
from graphflow.components.retrieval.protocols import Inner
from graphflow.errors import InvalidValueError
from graphflow.messages.message import Message
from graphflow.models.chat_model import ChatModel
from graphflow.models.structured_output import without_thinking
from graphflow.runtime.step import Step

REWRITE = Phrase(
    "Write {count} search queries that would find the answer to the question below. Vary the "
    "words, and keep its language. Reply with one query on each line, and nothing else.\n\n{query}",
    "请写出 {count} 条能找到下面问题答案的搜索语句。请变换措辞，并沿用问题的语言。"
    "每行一条，不要包含其他内容。\n\n{query}",
)
_LIST_MARK = re.compile(r"^\s*(?:[-*•]\s|\d{1,2}(?:[.)]\s|[、）]))")
_Rewrites = Sequence[str] | Message


class MultiQueryRetriever(Flow[str, list[Document]]):
    """Searches for a query and for rewordings of it side by side, and fuses the rankings."""

    def __init__(
        self,
        retriever: Inner[str, Sequence[Document]],
        *,
        rewrite: Inner[str, _Rewrites],
        max_queries: int = 5,
        top_k: int | None = None,
    ) -> None:
        """Put the flow together.

        Args:
            retriever: Is called once for each query.
            rewrite: A ChatModel, or any node that returns queries: a list, or one on each line.
            max_queries: The most searches, that for the original query included.
            top_k: The most documents to return. The default is all.
        """
        super().__init__("multi_query", str, list[Document])
        check_counts(max_queries=max_queries)
        check_limits(top_k=top_k)
        self._add("rewrite", rewrite, str, _Rewrites)
        self._add_retriever("retrieve", retriever)
        self._needs_prompt = isinstance(rewrite, ChatModel)
        self._max_queries, self._top_k = max_queries, top_k

    async def _perform(self, step: Step, query: str, /) -> list[Document]:
        queries = {query.strip().casefold(): query}
        if count := self._max_queries - 1:
            asked = REWRITE(count=count, query=query) if self._needs_prompt else query
            for each in _queries_in(await self._call(step, "rewrite", asked)):
                queries.setdefault(each.casefold(), each)
        calls = [("retrieve", each) for each in queries.values()][: self._max_queries]
        return fused(await self._find(step, calls), [1.0] * len(calls), self._top_k)


def _queries_in(answer: Any) -> list[str]:
    if isinstance(answer, Message | str):
        text = without_thinking(answer if isinstance(answer, str) else answer.text)
        lines = (_LIST_MARK.sub("", line).strip() for line in text.splitlines())
        # Models like to introduce a list, or to fence it.
        answer = [line for line in lines if not (line.endswith((":", "：")) or line[:3] == "```")]
    if not isinstance(answer, Sequence) or not all(isinstance(each, str) for each in answer):
        raise InvalidValueError(
            f"rewrite= has to return a Message, text or a list of texts, not {answer!r:.80}."
        )
    return [each.strip() for each in answer if each.strip()]
