"""What the provider tests share."""

from dataclasses import dataclass, field

from graphflow import Message
from graphflow.messages.chunks import concat_messages
from graphflow.models import ModelRequest
from graphflow.providers import AnthropicModel, OpenAIChatModel, OpenAIResponsesModel

MODELS = {"chat": OpenAIChatModel, "responses": OpenAIResponsesModel, "anthropic": AnthropicModel}
HELLO = ModelRequest((Message.user("Hello"),))


@dataclass
class Described:
    name: str = "weather"
    description: str = "Today's weather."
    parameters: dict = field(
        default_factory=lambda: {"type": "object", "properties": {"city": {"type": "string"}}}
    )


def base_url(api, url):
    return url if api == "anthropic" else f"{url}/v1"


def connect(api, server, **settings):
    return MODELS[api]("some-model", base_url=base_url(api, server.url), **settings)


async def whole(model, request=HELLO):
    return await model.generate(request)


async def streamed(model, request=HELLO):
    return concat_messages([chunk async for chunk in model.stream(request)])
