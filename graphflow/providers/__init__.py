"""Models served over HTTP. A vendor's code loads when it is named, and its SDK when it is used."""

from typing import TYPE_CHECKING

from graphflow.base.lazy import lazy_exports

if TYPE_CHECKING:
    from graphflow.providers.anthropic import AnthropicModel
    from graphflow.providers.chat_completions import OpenAIChatModel
    from graphflow.providers.embeddings import OpenAIEmbedder
    from graphflow.providers.gemini import GeminiModel
    from graphflow.providers.model_string import model_from
    from graphflow.providers.responses import OpenAIResponsesModel
else:
    __getattr__, __dir__ = lazy_exports(
        __name__,
        AnthropicModel="anthropic",
        OpenAIChatModel="chat_completions",
        OpenAIEmbedder="embeddings",
        GeminiModel="gemini",
        model_from="model_string",
        OpenAIResponsesModel="responses",
    )

__all__ = [
    "AnthropicModel",
    "GeminiModel",
    "OpenAIChatModel",
    "OpenAIEmbedder",
    "OpenAIResponsesModel",
    "model_from",
]
