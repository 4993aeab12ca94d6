"""What every model and tool does, whichever framework it is wrapped for, and the checks."""

import asyncio
import json
from dataclasses import dataclass
from functools import cache
from hashlib import shake_128

PROMPT, CHUNK, ANSWER = "go", " tok", "done"
NO_LIMIT = 10**6
API_KEY = "unused"


class WrongResultError(Exception):
    pass


def check(got, expected):
    if got != expected:
        raise WrongResultError(f"got {got!r:.200}, expected {expected!r:.200}")


def noise(number, size):
    """The number, padded with noise, so that a store gains little by compressing it."""
    text = str(number)
    return (text + shake_128(text.encode()).hexdigest(size))[: max(size, len(text))]


_result = cache(noise)


@dataclass(frozen=True)
class Script:
    """A model that calls a tool `turns` times and then answers, or else streams `chunks`."""

    turns: int = 0
    chunks: int = 0
    delay: float = 0
    result_size: int = 0

    @property
    def model_name(self):
        """Tells the loopback server what to play."""
        return f"script-{self.turns}-{self.chunks}"

    @classmethod
    def named(cls, model_name):
        return cls(*map(int, model_name.split("-")[1:]))

    async def wants_tool(self, turn):
        if self.delay:
            await asyncio.sleep(self.delay)
        return turn < self.turns

    def result(self, x):
        return _result(x + 1, self.result_size)

    def tool(self):
        async def bump(x: int) -> str:
            """Add one."""
            return self.result(x)

        return bump

    def verify(self, answer, results):
        check((answer, results), (ANSWER, [self.result(turn) for turn in range(self.turns)]))

    def verify_chunks(self, chunks):
        """Some frameworks pass on the empty chunks that open and close a stream."""
        check(list(filter(None, chunks)), [CHUNK] * self.chunks)


class Talk:
    """The script of a conversation, whose model answers at once and notes how much it was sent."""

    def __init__(self, turns):
        self.turns_taken, self.turns_seen = turns, None

    @staticmethod
    def prompt_of(turn):
        return noise(turn, 400)

    @classmethod
    def history(cls, turns):
        """The role and the text of each message of that many turns."""
        pairs = ([("user", cls.prompt_of(turn)), ("assistant", ANSWER)] for turn in range(turns))
        return [message for pair in pairs for message in pair]

    @property
    def prompt(self):
        return self.prompt_of(self.turns_taken)

    def tool(self):
        return Script().tool()

    async def wants_tool(self, turn):
        self.turns_seen = turn
        return False

    def verify_turn(self, answer):
        """The model has to have been sent all the earlier turns."""
        check((answer, self.turns_seen), (ANSWER, self.turns_taken))
        self.turns_taken += 1

    def verify_stored(self, texts):
        check(texts, [text for _, text in self.history(self.turns_taken)])


class PlainChat:
    """The same script over plain dicts, for engines that have no models or tools of their own.

    The key is "by" because LangGraph's DeltaChannel converts any dict that has a "role".
    """

    def __init__(self, script):
        self.script = script
        self.prompt = {"by": "user", "content": PROMPT}

    async def reply(self, messages):
        turn = len(messages) // 2
        if await self.script.wants_tool(turn):
            call = {"id": f"c{turn}", "args": f'{{"x": {turn}}}'}
            return {"by": "assistant", "content": "", "call": call}
        return {"by": "assistant", "content": ANSWER}

    async def respond(self, message):
        call = message["call"]
        result = self.script.result(**json.loads(call["args"]))
        return {"by": "tool", "id": call["id"], "content": result}

    def verify(self, messages):
        results = [message["content"] for message in messages if message["by"] == "tool"]
        self.script.verify(messages[-1]["content"], results)
