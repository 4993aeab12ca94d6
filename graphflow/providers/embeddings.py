"""OpenAI's embeddings API."""

from collections.abc import Iterator, Mapping, Sequence

from graphflow.base.embedder import Embedder
from graphflow.base.validate import Duration, check_counts, check_limits
from graphflow.errors import InvalidValueError
from graphflow.providers.remote_model import checked_name
from graphflow.providers.transport.clients import HttpClient, SdkClient
from graphflow.providers.transport.config import OPENAI, ApiKey, Credential
from graphflow.providers.transport.endpoint import DEFAULT_TIMEOUT
from graphflow.providers.transport.errors import SHAPE_ERRORS
from graphflow.providers.transport.openai import OpenAIEndpoint

# OpenAI takes 300,000 tokens in a request, and no token is shorter than a byte.
_BATCH_BYTES = 300_000


class OpenAIEmbedder(Embedder):
    """An embedding model behind OpenAI's API, or any compatible server's."""

    provider = "openai"

    def __init__(
        self,
        model: str,
        *,
        base_url: str | None = None,
        api_key: ApiKey | None = None,
        dimensions: int | None = None,
        batch_size: int = 256,
        timeout: Duration | None = DEFAULT_TIMEOUT,
        headers: Mapping[str, Credential] | None = None,
        client: SdkClient | None = None,
        http_client: HttpClient | None = None,
    ) -> None:
        """Set the embedder up, without connecting.

        Args:
            model: The server's name for the model.
            base_url: The server. The default is `OPENAI_BASE_URL`, then OpenAI's API.
            api_key: The default is `OPENAI_API_KEY`, for OpenAI's API and the server in
                `OPENAI_BASE_URL`. `""` sends no key. A function is called for each request.
            dimensions: The length of the vectors, for models that can shorten them.
            batch_size: The most texts to send in one request.
            timeout: How long the server may stay silent.
            headers: Further HTTP headers.
            client: The SDK's own async client, such as a cloud's, or a function that makes one.
            http_client: An `httpx2.AsyncClient`, or a function that makes one.
        """
        check_counts(batch_size=batch_size)
        check_limits(dimensions=dimensions)
        self.name = checked_name(model)
        self._dimensions = dimensions
        self._batch_size = batch_size
        self._endpoint = OpenAIEndpoint(
            OPENAI,
            base_url=base_url,
            api_key=api_key,
            headers=headers,
            timeout=timeout,
            client=client,
            http_client=http_client,
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r}, base_url={self._endpoint.config.url!r})"

    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        """Return a vector for each text, in the same order."""
        if isinstance(texts, str):
            raise InvalidValueError("embed() takes a list of texts. For one, pass [text].")
        for position, text in enumerate(texts):
            if not isinstance(text, str) or not text:
                raise InvalidValueError(
                    f"texts[{position}] is {'empty' if text == '' else 'not a string'}, so it "
                    "cannot be embedded. Leave it out."
                )
        return [vector for batch in self._batches(texts) for vector in await self._embed(batch)]

    def _batches(self, texts: Sequence[str]) -> Iterator[list[str]]:
        batch: list[str] = []
        size = 0
        for text in texts:
            length = len(text.encode(errors="replace"))
            if batch and (len(batch) == self._batch_size or size + length > _BATCH_BYTES):
                yield batch
                batch, size = [], 0
            batch.append(text)
            size += length
        if batch:
            yield batch

    async def _embed(self, batch: list[str]) -> list[list[float]]:
        request = {"model": self.name, "input": batch, "dimensions": self._dimensions}
        async with await self._endpoint.post("/embeddings", request) as response:
            body = await response.json()
        try:
            # The order of the items is not promised. Some servers leave out an index of 0.
            items = sorted(body["data"], key=lambda item: item.get("index") or 0)
            return [
                list(map(float, item["embedding"])) for item, _ in zip(items, batch, strict=True)
            ]
        except SHAPE_ERRORS:
            raise self._endpoint.errors.unreadable(body) from None
