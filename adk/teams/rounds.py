"""What a loop and a group chat have in common: rounds, and the ways in which they end."""

from abc import abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing
from typing import Any, Unpack, get_args

from adk.agents.chat_model_agent import AtTheLimit
from adk.agents.passed_on import AgentOptions
from adk.errors import MaxIterationsError
from adk.teams.members import Members, known
from adk.teams.message import TeamMessage
from adk.teams.team import Meeting, Team
from graphflow.base.concurrency import maybe_await
from graphflow.base.validate import check_limits
from graphflow.errors import DefinitionError

Until = Callable[[Sequence[TeamMessage]], object | Awaitable[object]]


class Rounds(Team[Any]):
    """A team that goes on until a condition holds, a member exits, or it reaches its limit."""

    def __init__(
        self,
        members: Members,
        output_type: Any,
        *,
        speakers: Members,
        until: Until | None,
        max_rounds: int | None,
        on_max_rounds: AtTheLimit,
        output_from: str | None,
        **options: Unpack[AgentOptions],
    ) -> None:
        super().__init__(members, output_type, **options)
        if not (until is None or callable(until)):
            raise DefinitionError(f"until= takes a function of the replies so far, not {until!r}.")
        check_limits(max_rounds=max_rounds)
        self._has_a_goal = until is not None or any(each._may_exit for each in speakers.values())
        if max_rounds is None and not self._has_a_goal:
            raise DefinitionError(
                f"{self.name!r} would never end. Give it max_rounds= or until=, or give one of "
                "its agents adk.exit_tool."
            )
        if on_max_rounds not in get_args(AtTheLimit):
            raise DefinitionError(f'on_max_rounds is "raise" or "return", not {on_max_rounds!r}.')
        self._speakers, self._until = speakers, until
        self._max_rounds, self._on_max_rounds = max_rounds, on_max_rounds
        self._output_from = output_from and known(speakers, output_from, DefinitionError)

    @abstractmethod
    def _rounds(self, meeting: Meeting) -> AsyncGenerator[bool, None]:
        """Hold round after round, and say after each whether it has published anything."""

    async def _lead(self, meeting: Meeting) -> Any:
        count = 0
        async with aclosing(self._rounds(meeting)) as rounds:
            while not (await anext(rounds) and await self._is_over(meeting)):
                if (count := count + 1) == self._max_rounds:
                    self._report_the_limit(meeting)
                    break
        chosen = [each for each in meeting.said if each.sender == self._output_from]
        return (chosen or meeting.said)[-1].payload

    async def _is_over(self, meeting: Meeting) -> bool:
        async def decide(until: Until) -> bool:
            return bool(await maybe_await(until(tuple(meeting.said))))

        if meeting.said[-1].stop_reason == "exit":
            return True
        return self._until is not None and await meeting.ctx.step("until", decide, self._until)

    def _report_the_limit(self, meeting: Meeting) -> None:
        what = "had not finished" if meeting.said else "had every reply vetoed"
        report = f"{self.name!r} {what} after {self._max_rounds} rounds."
        if self._on_max_rounds == "raise" or not meeting.said:
            raise MaxIterationsError(f"{report} Raise max_rounds, and resume the run.")
        meeting.stop_reason = "max_rounds"
        # Beneath another step, the stop reason may never reach the run's result.
        if self._has_a_goal and meeting.ctx._step.parent is not None:
            meeting.ctx.log.warning("%s Its output so far is passed on.", report)
