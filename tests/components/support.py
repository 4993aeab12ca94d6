from callbacks import CallbackHandler

TOPICS = [("cat", "kitten", "feline"), ("car", "vehicle", "truck"), ("rain", "weather", "umbrella")]


class TopicEmbedder:
    """Each number counts the words of one topic, so synonyms meet."""

    def __init__(self, name="topics"):
        self.name, self.texts = name, []

    async def embed(self, texts):
        assert all(text.strip() for text in texts), "real servers refuse blank texts"
        self.texts += texts
        return [[sum(w in text.lower() for w in topic) for topic in TOPICS] for text in texts]


class Trace(CallbackHandler):
    """The steps that really ran, by their addresses below the root."""

    def __init__(self):
        self.started, self.failed = [], []

    def on_start(self, info, input):
        self.started.append((info.address.partition("/")[2], info.kind))

    def on_error(self, info, error, token):
        self.failed.append(info.address.partition("/")[2])


def ids(documents):
    return [document.id for document in documents]
