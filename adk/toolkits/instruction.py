"""Adding to an agent's instruction."""

from adk.agents.state import AgentState


def add_instruction(state: AgentState, text: str) -> None:
    """Append a paragraph. Only it is stored, so a later deploy's instruction still shows."""
    state.instruction += f"\n\n{text}" if state.instruction and text else text
