"""A chat front end: it checks each event against the protocol's models, and builds the chat."""

from ag_ui import core as ui
from pydantic import TypeAdapter

from graphflow.messages.message import new_id
from tests.server.support import events_in

EVENT = TypeAdapter(ui.Event)
SPANS = {
    "TEXT_MESSAGE": "messageId",
    "REASONING_MESSAGE": "messageId",
    "REASONING": "messageId",
    "TOOL_CALL": "toolCallId",
    "STEP": "stepName",
    "SUBAGENT": "subagentRunId",
}


class Chat:
    def __init__(self, client, target):
        self.client, self.path, self.messages = client, f"/ag-ui/{target}", []

    def request(self, **fields):
        return {"threadId": "t", "runId": new_id(), "messages": self.messages, **fields}

    async def say(self, content, **fields):
        self.messages.append({"id": new_id(), "role": "user", "content": content})
        return await self.run(**fields)

    async def resume(self, interrupt, payload=None, status="resolved"):
        entry = {"interruptId": interrupt.id, "status": status, "payload": payload}
        return await self.run(resume=[entry])

    async def run(self, **fields):
        """Return the last event."""
        async with self.client.stream("POST", self.path, json=self.request(**fields)) as response:
            sent = [data async for data in events_in(response)]
        self.events = [EVENT.validate_python(data) for data in sent]
        assert not any(event.model_extra for event in self.events)
        self.types = [data["type"] for data in sent]
        ends = [type for type in self.types if type.startswith("RUN_")]
        assert ends == ["RUN_STARTED", self.types[-1]] and self.types[0] == "RUN_STARTED"
        check_spans(sent)
        for data in sent:
            self._apply(data)
        return self.events[-1]

    def shown(self):
        return [(message["role"], message.get("content")) for message in self.messages]

    def _apply(self, data):
        match data["type"]:
            case "TEXT_MESSAGE_START" | "REASONING_MESSAGE_START":
                self._message(data["messageId"], data["role"])["content"] = ""
            case "TEXT_MESSAGE_CONTENT" | "REASONING_MESSAGE_CONTENT":
                self._message(data["messageId"])["content"] += data["delta"]
            case "TOOL_CALL_START":
                self._call = {"name": data["toolCallName"], "arguments": ""}
                calls = self._message(data["parentMessageId"]).setdefault("toolCalls", [])
                calls.append({"id": data["toolCallId"], "function": self._call})
            case "TOOL_CALL_ARGS":
                self._call["arguments"] += data["delta"]
            case "TOOL_CALL_RESULT":
                result = {key: data[key] for key in ("toolCallId", "content")}
                self._message(data["messageId"], "tool").update(result)
            case "MESSAGES_SNAPSHOT":
                self.messages = data["messages"]

    def _message(self, id, role="assistant"):
        if not any(message["id"] == id for message in self.messages):
            self.messages.append({"id": id, "role": role})
        return next(message for message in self.messages if message["id"] == id)


def check_spans(sent):
    """What has a start has one end, and its content lies between the two."""
    open = set()
    for data in sent:
        name, _, phase = data["type"].rpartition("_")
        if name in SPANS and phase != "RESULT":
            span = name, data[SPANS[name]]
            assert (span in open) != phase.startswith("START"), data
            if phase not in ("CONTENT", "ARGS"):
                open ^= {span}
    assert not open
