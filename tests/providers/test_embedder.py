import pytest

from graphflow import InvalidValueError
from graphflow.models import ModelError, RateLimitError
from graphflow.providers import OpenAIEmbedder
from tests.fake_endpoint import error, json_reply


def lengths_in_reverse(request):
    data = [{"index": n, "embedding": [len(text)]} for n, text in enumerate(request.json["input"])]
    return json_reply({"data": data[::-1]})


@pytest.fixture
def embedder(server):
    server.default = lengths_in_reverse
    return OpenAIEmbedder("e", base_url=server.base_url, batch_size=3, dimensions=1)


async def test_order_is_kept_across_batches(embedder, server):
    vectors = await embedder.embed(tuple("x" * n for n in range(1, 8)))
    assert vectors == [[n] for n in range(1, 8)]
    assert [len(request.json["input"]) for request in server.requests] == [3, 3, 1]
    assert server.requests[0].path == "/v1/embeddings"
    assert server.requests[0].json == {"model": "e", "input": ["x", "xx", "xxx"], "dimensions": 1}


async def test_long_texts_make_smaller_batches(embedder, server):
    await embedder.embed(["字" * 40_000] * 3)
    assert [len(request.json["input"]) for request in server.requests] == [2, 1]


async def test_no_texts_need_no_request(embedder, server):
    assert await embedder.embed([]) == []
    assert server.requests == []


@pytest.mark.parametrize("texts", ["one text", ["a", "b", "c", ""], ["a", None]])
async def test_bad_texts_are_refused_before_any_is_paid_for(embedder, server, texts):
    with pytest.raises(InvalidValueError):
        await embedder.embed(texts)
    assert server.requests == []


@pytest.mark.parametrize(
    ("reply", "kind"),
    [(error(429), RateLimitError), (json_reply({"data": [{"embedding": [1]}]}), ModelError)],
    ids=["refused", "a vector is missing"],
)
async def test_failures_are_typed(embedder, server, reply, kind):
    server.play(reply)
    with pytest.raises(kind):
        await embedder.embed(["a", "b"])
