"""The base classes of the teams, each of which coordinates its members through a MessageHub."""

from abc import abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from typing import Any, Literal, Unpack, get_args

from adk.agents.agent import (
    Agent,
    AgentOptions,
    AgentWork,
    BuiltInAgent,
    Out_co,
    reports_stop_reason,
)
from adk.agents.guard import CheckedInput, Guard
from adk.agents.handlers.handler import OutputType
from adk.agents.loop import AtTheLimit
from adk.agents.output import output_text
from adk.agents.rounds import MemberPrompt
from adk.errors import MaxIterationsError
from adk.report import Report, for_staff
from adk.teams.checks import announce, check_input, check_reply
from adk.teams.hub import TeamHub
from adk.teams.members import Members, any_may_exit, checked_member
from adk.teams.message import TeamMessage, to_message
from adk.turn_records import commit_turn, is_whole_turn, record_said
from graphflow.base.concurrency import maybe_await
from graphflow.base.validate import check_limits
from graphflow.errors import DefinitionError
from graphflow.journal.address import escape
from graphflow.messages.history import History
from graphflow.messages.message import Message
from graphflow.messages.private import without_private
from graphflow.runtime.core.step import Step, Work
from graphflow.runtime.user_code.context import Context
from graphflow.runtime.user_code.functions import new_context
from graphflow.runtime.user_code.guard import ReplayGuard
from graphflow.runtime.user_code.pure import pure
from graphflow.tools.answers import Reject

GUARDRAIL = "guardrail"
"""The stop reason after a refusal."""

Until = Callable[[Sequence[TeamMessage]], object | Awaitable[object]]


class TeamOptions(AgentOptions, total=False):
    """The options that every team has."""

    guardrail: Guard | None


class _OutputRefusedError(Exception):
    def __init__(self, refusal: Reject) -> None:
        self.refusal = refusal


class TeamRun:
    """One run of a team."""

    def __init__(
        self,
        ctx: Context,
        members: Members,
        history: Sequence[Message],
        guard: Guard | None,
        *,
        shows_every_reply: bool,
    ) -> None:
        self.ctx, self.history, self._members, self._guard = ctx, history, members, guard
        # A team sends only its own input, stored replies and its configuration.
        self.hub = TeamHub(ctx, members.values(), history=MemberPrompt(history), match_inputs=False)
        self.published: list[TeamMessage] = []
        """The replies that all members have been given."""
        self._said: list[Message] = []
        self._shows_every_reply = shows_every_reply
        self._hidden: list[tuple[int, TeamMessage]] = []
        """The replies that are marked for staff, each with its index in `_said`."""
        self.refused: dict[str, Callable[[], Any]] = {}
        """For each member whose guardrail has refused the input, what gives its answer."""
        self.stop_reason = "completed"

    def said(self) -> list[Message]:
        """What the conversation keeps: the published replies, and the members' tool rounds."""
        self._said += self.hub.take_rounds()
        return self._said

    async def publish(self, reply: TeamMessage) -> TeamMessage:
        """Give a reply to every member, and return it, as the team's guardrail has left it."""
        if self._guard is not None and self._guard.holds_replies:
            team = self.ctx.__guard__().step
            types = [self._members[reply.sender].__work__().output_type, team.work.output_type]
            checked = await check_reply(team, self._guard, reply, len(self.published) + 1, types)
            if isinstance(checked, Reject):
                raise _OutputRefusedError(checked)
            reply = checked
        self.hub.broadcast(reply)
        self.add(reply)
        if (team := self.ctx.__guard__().step).parent is None:
            await commit_turn(team)
        return reply

    def add(self, reply: TeamMessage, *, is_answer: bool = False) -> None:
        """Put a reply in the conversation."""
        self.published.append(reply)
        team, name = self.ctx.__guard__().step, f"said-{len(self.published)}"
        reply = replace(reply, id=reply.id or f"{team.key[:12]}-{name}")
        message, said = to_message(reply), self.said()
        if is_whole_turn(team) and not (is_answer or self._shows_every_reply):
            message = for_staff(message)
            self._hidden.append((len(said), reply))
        said.append(message)
        if is_whole_turn(team) and not team.replay.pending:
            record_said(team, f":{name}", [message])

    def show_answer(self, output: Any) -> None:
        """Let the user read the reply that has become the team's output."""
        if answers := [(at, reply) for at, reply in self._hidden if reply.payload is output]:
            index, reply = answers[-1]
            self._said[index] = to_message(reply)

    async def ask_and_publish(self, name: str) -> TeamMessage:
        """Ask a member, and give its reply to every member."""
        return await self.publish(await self.hub.send(name))

    def set_stop_reason(self, stop_reason: str) -> None:
        """Say why the team ends, if it has not simply completed."""
        self.stop_reason = stop_reason

    def end_with(self, reply: TeamMessage) -> Any:
        """Make a member's output and stop reason the team's."""
        self.stop_reason = reply.stop_reason
        return reply.payload


class Team(BuiltInAgent[Out_co]):
    """An agent that is made of agents.

    Args:
        may_exit: A member's call of `exit_tool` may become the team's own stop reason.
        may_run_out: It may return at its limit of rounds, though it has not finished.
        last_members: The members whose output and stop reason become the team's.
        side_by_side: Its members start together, in one `gather`.
        shows_every_reply: Each reply that it publishes is for the user, and not only its answer.
        guardrail: Checks its input before any member gets it, and each reply that it publishes.
    """

    def __init__(
        self,
        members: Members,
        output_type: Any,
        *,
        may_exit: bool = False,
        may_run_out: bool = False,
        last_members: Iterable[str] = (),
        side_by_side: bool = False,
        shows_every_reply: bool = False,
        guardrail: Guard | None = None,
        **options: Unpack[AgentOptions],
    ) -> None:
        super().__init__(**options)
        self._members = members
        if not isinstance(guardrail, Guard | None):
            raise DefinitionError(f"guardrail= takes a middleware.Guardrail, not {guardrail!r}.")
        self._work = work = _TeamWork(
            self, members, self._coordinate, output_type, guardrail, side_by_side=side_by_side
        )
        if guardrail is not None:
            guardrail.check_output_type(OutputType(work.codec))
        work.shows_every_reply = shows_every_reply
        work.may_exit, work.last_members = may_exit, frozenset(last_members)
        work.may_run_out = may_run_out or any(
            members[name].__work__().may_run_out for name in work.last_members
        )

    @abstractmethod
    async def _coordinate(self, team_run: TeamRun) -> Any:
        """Return the team's output. It runs again on each resume, as a durable function does."""


class _TeamWork(AgentWork):
    reruns = True
    shows_every_reply = False

    def __init__(
        self,
        team: Agent[Any],
        members: Members,
        coordinate: Callable[[TeamRun], Awaitable[Any]],
        output_type: Any,
        guard: Guard | None,
        *,
        side_by_side: bool,
    ) -> None:
        super().__init__(team)
        self._members, self._coordinate, self._guard = members, coordinate, guard
        self.member_names = frozenset(members)
        self.output_type, self._member_prefix = output_type, "gather/" if side_by_side else ""
        own = [guard] if guard is not None and guard.holds_input else []
        theirs = [one for member in members.values() for one in member.__work__().input_guards]
        self.input_guards = list({id(one): one for one in [*own, *theirs]}.values())
        self.holds_input, self.checks_replies = bool(own), bool(guard and guard.holds_replies)
        # Members that start together cannot wait for what another's guardrail replaces.
        self._first_guards = self.input_guards if side_by_side else own

    async def answer(self, step: Step, earlier: History, given: list[Message]) -> Any:
        guard = ReplayGuard(step)
        team_run = TeamRun(
            new_context(guard),
            self._members,
            [*earlier, *given],
            self._guard,
            shows_every_reply=self.shows_every_reply,
        )
        if self._guard is not None and self._guard.holds_replies and step.run.events is not None:
            step.run.events.hide_beneath(step.address)
        try:
            if refusal := await self._check_input(step, team_run, given):
                return self._end_refused(step, team_run, refusal, "input")
            output = await guard.supervise(self._coordinate(team_run))
            team_run.show_answer(output)
            return output
        except _OutputRefusedError as error:
            return self._end_refused(step, team_run, error.refusal, "output")
        finally:
            own = [*given, *team_run.said()]
            messages = without_private([*earlier, *own])
            step.attach(Report(messages=messages, own=own, stop_reason=team_run.stop_reason))

    async def _check_input(
        self, step: Step, team_run: TeamRun, given: list[Message]
    ) -> Reject | None:
        """Return the refusal of the team's own guardrail, and note those of its members'."""
        if (refusals := await check_input(step, self._first_guards, given)) is None:
            return None
        step.extend_scope((), (CheckedInput(f"{step.address}/gather", self._first_guards),))
        for guard, refusal in zip(self._first_guards, refusals, strict=True):
            if refusal is None:
                continue
            if guard is self._guard:
                return refusal
            for name, member in self._members.items():
                if guard in member.__work__().input_guards:
                    team_run.refused.setdefault(name, partial(guard.answer_to, refusal, "input"))
        return None

    def _end_refused(
        self, step: Step, team_run: TeamRun, refusal: Reject, side: Literal["input", "output"]
    ) -> Any:
        assert self._guard is not None
        answer = self._guard.answer_to(refusal, side)
        reply = TeamMessage(output_text(answer), sender=self.name, stop_reason=GUARDRAIL)
        team_run.add(reply, is_answer=True)
        announce(step, reply)
        team_run.set_stop_reason(GUARDRAIL)
        return answer

    def parts(self) -> Iterator[tuple[str, Work[Any, Any]]]:
        for name, member in self._members.items():
            yield self._member_prefix + escape(name), member.__work__()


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
        on_max_rounds: AtTheLimit | None,
        output_from: str | None,
        **options: Unpack[TeamOptions],
    ) -> None:
        self._has_end_condition = until is not None or any_may_exit(speakers)
        may_run_out = self._has_end_condition and on_max_rounds == "return"
        super().__init__(members, output_type, may_run_out=may_run_out, **options)
        if not (until is None or callable(until)):
            raise DefinitionError(f"until= takes a function of the replies so far, not {until!r}.")
        check_limits(max_rounds=max_rounds)
        if max_rounds is None and not self._has_end_condition:
            raise DefinitionError(
                f"{self.name!r} would never end. Give it max_rounds= or until=, or give one of "
                "its agents adk.exit_tool."
            )
        if on_max_rounds not in (None, *get_args(AtTheLimit)):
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
        @pure
        async def decide() -> bool:
            return bool(self._until and await maybe_await(self._until(tuple(team_run.published))))

        if team_run.published[-1].stop_reason == "exit":
            return True
        return self._until is not None and await team_run.ctx.step("until", decide)

    def _reach_max_rounds(self, team_run: TeamRun) -> None:
        what = "had not finished" if team_run.published else "had every reply vetoed"
        if not team_run.published or not self._returns_at_limit(team_run):
            raise MaxIterationsError(
                f"{self.name!r} {what} after {self._max_rounds} rounds. "
                "Raise max_rounds, and resume the run."
            )
        team_run.set_stop_reason("max_rounds")

    def _returns_at_limit(self, team_run: TeamRun) -> bool:
        if self._on_max_rounds is not None:
            return self._on_max_rounds == "return"
        # Without a condition to meet, its work is to take just so many rounds.
        return not self._has_end_condition or reports_stop_reason(team_run.ctx.__guard__().step)
