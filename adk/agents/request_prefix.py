"""What each of an agent's requests begins with."""

from functools import cached_property

from graphflow.journal.fingerprint import fingerprint
from graphflow.messages.message import INSTRUCTION_ID, Message
from graphflow.tools.tool import Tool


class RequestPrefix:
    """An instruction and tools, prepared once for all turns and runs that leave them unchanged."""

    def __init__(self, instruction: str, tools: list[Tool]) -> None:
        self.instruction, self.tool_list, self.tools = instruction, tools.copy(), tuple(tools)
        self.tools_by_name = {tool.name: tool for tool in tools}
        self.messages = (Message("system", instruction, id=INSTRUCTION_ID),) if instruction else ()

    def changed_to(self, instruction: str, tools: list[Tool]) -> "RequestPrefix":
        """The prefix with this instruction and these tools, which may be this very one."""
        is_same = instruction == self.instruction and tools == self.tool_list
        return self if is_same else RequestPrefix(instruction, tools)

    @cached_property
    def fingerprint(self) -> int:
        """What a check compares."""
        return fingerprint([self.instruction, [tool.fingerprint for tool in self.tools]])
