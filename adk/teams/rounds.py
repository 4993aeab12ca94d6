"""What a loop and a group chat have in common: rounds, and the ways in which they end."""

from abc import abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing
from typing import Any, Unpack, get_args

from adk.agents.agent import AgentOptions
from adk.agents.loop import AtTheLimit
from adk.errors import MaxIterationsError
from adk.teams.members import Members, any_may_exit, checked_member
from adk.teams.message import TeamMessage
from adk.teams.team import Team, TeamRun
from graphflow.base.concurrency import maybe_await
from graphflow.base.validate import check_limits
from graphflow.errors import DefinitionError
from graphflow.journal.address import is_root

Until = Callable[[Sequence[TeamMessage]], object | Awaitable[object]]


class RoundsTeam(Team[Any]):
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
        self._has_end_condition = until is not None or any_may_exit(speakers)
        if max_rounds is None and not self._has_end_condition:
            raise DefinitionError(
                f"{self.name!r} would never end. Give it max_rounds= or until=, or give one of "
                "its agents adk.exit_tool."
            )
        if on_max_rounds not in get_args(AtTheLimit):
            raise DefinitionError(f'on_max_rounds is "raise" or "return", not {on_max_rounds!r}.')
        self._speakers, self._until = speakers, until
        self._max_rounds, self._on_max_rounds = max_rounds, on_max_rounds
        self._output_from = output_from and checked_member(speakers, output_from, DefinitionError)

    @abstractmethod
    def _rounds(self, team_run: TeamRun) -> AsyncGenerator[bool, None]:
        """Run one round for each item, and yield whether the round published a reply."""

    async def _coordinate(self, team_run: TeamRun) -> Any:
        count = 0
        async with aclosing(self._rounds(team_run)) as rounds:
            while not (await anext(rounds) and await self._is_over(team_run)):
                if (count := count + 1) == self._max_rounds:
                    self._reach_max_rounds(team_run)
                    break
        chosen = [reply for reply in team_run.published if reply.sender == self._output_from]
        return (chosen or team_run.published)[-1].payload

    async def _is_over(self, team_run: TeamRun) -> bool:
        async def decide() -> bool:
            return bool(self._until and await maybe_await(self._until(tuple(team_run.published))))

        if team_run.published[-1].stop_reason == "exit":
            return True
        return self._until is not None and await team_run.ctx.step("until", decide)

    def _reach_max_rounds(self, team_run: TeamRun) -> None:
        what = "had not finished" if team_run.published else "had every reply vetoed"
        report = f"{self.name!r} {what} after {self._max_rounds} rounds."
        if self._on_max_rounds == "raise" or not team_run.published:
            raise MaxIterationsError(f"{report} Raise max_rounds, and resume the run.")
        team_run.set_stop_reason("max_rounds")
        # A nested team's stop reason may never reach the run's result, so log it.
        if self._has_end_condition and not is_root(team_run.ctx.address):
            team_run.ctx.log.warning("%s Its output so far is passed on.", report)
