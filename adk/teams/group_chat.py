"""A chat among agents, in which each round has one speaker."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Unpack

from adk.agents.agent import Agent
from adk.agents.chat_model_agent import ChatModelAgent
from adk.agents.handlers.handler import Handler
from adk.agents.loop import AtTheLimit
from adk.teams.members import checked_member, describe_member, members_of, output_type_of
from adk.teams.message import TeamMessage
from adk.teams.team import RoundsTeam, TeamOptions, TeamRun, Until
from graphflow.base.concurrency import maybe_await
from graphflow.base.language import Phrase
from graphflow.errors import DefinitionError
from graphflow.models.chat_model import ChatModel
from graphflow.runtime.user_code.pure import pure

Choose = Callable[[Sequence[TeamMessage]], str | Awaitable[str]]

NEXT_SPEAKER = "next_speaker"
"""The name of the step in which a model or a function chooses the speaker."""

YOU_MODERATE = Phrase(
    "You moderate a discussion among these members:\n{members}",
    "你正在主持一场讨论，成员如下：\n{members}",
)
WHO_IS_NEXT = Phrase(
    "Who should speak next? Give the name by calling final_answer.",
    "接下来应由谁发言？请调用 final_answer 给出名字。",
)
REVIEW = Phrase(
    "{sender} wants to say what follows. Approve it, or veto it and give the reason.\n{text}",
    "{sender} 想发表以下内容。请批准，或否决并说明理由。\n{text}",
)
VETOED = Phrase(
    "{critic} has vetoed that, and nobody else has seen it. Give a better reply. Reason: {reason}",
    "{critic} 否决了该发言，其他成员并未看到。请给出更好的回复。理由：{reason}",
)


@dataclass(frozen=True, slots=True)
class Verdict:
    """Whether a critic approves a reply, and if not, why."""

    approved: bool
    reason: str = ""


class GroupChat(RoundsTeam):
    """Lets one agent speak in each round, and all the others hear it.

    Args:
        speaker: Chooses who speaks next: a model, or a function from the replies so far to a name.
            By default they take turns.
        handlers: For the calls of that model, such as Retry.
        critic: An agent whose output is a Verdict. It sees each reply first, and one that it
            vetoes goes back to its speaker, who has the next round too.
        until: Gets the approved replies after each new one, and ends the chat by returning true.
        on_max_rounds: At `max_rounds`, return with that stop reason, or raise MaxIterationsError.
            By default it raises if it has not finished, and the run's result would not say so.
        output_from: The agent whose latest output is the chat's. By default, the last to speak.
    """

    _default_name = "group_chat"

    def __init__(
        self,
        agents: Iterable[Agent[Any]],
        *,
        speaker: ChatModel | Choose | None = None,
        handlers: Iterable[Handler] = (),
        critic: Agent[Verdict] | None = None,
        until: Until | None = None,
        max_rounds: int = 10,
        on_max_rounds: AtTheLimit | None = None,
        output_from: str | None = None,
        **options: Unpack[TeamOptions],
    ) -> None:
        speakers, handlers = members_of(agents), list(handlers)
        moderators: list[Agent[Any]] = [] if critic is None else [critic]
        if isinstance(speaker, ChatModel):
            moderators.append(
                ChatModelAgent(
                    name=NEXT_SPEAKER,
                    model=speaker,
                    instruction=self._moderator_instruction,
                    handlers=handlers,
                    output_type=Literal[*speakers],  # type: ignore[arg-type]
                )
            )
        elif not (speaker is None or callable(speaker)):
            raise DefinitionError(f"speaker= takes a ChatModel or a function, not {speaker!r}.")
        elif handlers:
            raise DefinitionError("handlers= is for the speaker= model. Give agents their own.")
        super().__init__(
            members_of([*speakers.values(), *moderators]),
            output_type_of(speakers.values()),
            speakers=speakers,
            until=until,
            max_rounds=max_rounds,
            on_max_rounds=on_max_rounds,
            output_from=output_from,
            **options,
        )
        if critic is not None and critic.__work__().output_type is not Verdict:
            raise DefinitionError(f"Give the critic {critic!r} output_type=Verdict.")
        self._speaker = speaker
        self._critic = None if critic is None else critic.__work__().name

    async def _rounds(self, team_run: TeamRun) -> AsyncGenerator[bool, None]:
        while True:
            reply = await team_run.hub.send(await self._next_speaker(team_run))
            while veto := await self._veto(team_run, reply):
                yield False
                reply = await team_run.hub.send(reply.sender, veto)
            await team_run.publish(reply)
            yield True

    async def _next_speaker(self, team_run: TeamRun) -> str:
        if self._speaker is None:
            return list(self._speakers)[len(team_run.published) % len(self._speakers)]
        if isinstance(self._speaker, ChatModel):
            return (await team_run.hub.send(NEXT_SPEAKER, WHO_IS_NEXT())).text
        return await team_run.ctx.step(NEXT_SPEAKER, self._choose, team_run)

    @pure
    async def _choose(self, team_run: TeamRun) -> str:
        assert callable(self._speaker)
        chosen = await maybe_await(self._speaker(tuple(team_run.published)))
        return checked_member(self._speakers, chosen)

    async def _veto(self, team_run: TeamRun, reply: TeamMessage) -> str | None:
        """What the speaker is told, if the critic vetoes its reply."""
        if self._critic is None:
            return None
        review = REVIEW(sender=reply.sender, text=reply.text)
        verdict: Verdict = (await team_run.hub.send(self._critic, review)).payload
        return None if verdict.approved else VETOED(critic=self._critic, reason=verdict.reason)

    async def _moderator_instruction(self, ctx: object) -> str:
        lines = (f"- {describe_member(self._speakers, name)}" for name in self._speakers)
        return YOU_MODERATE(members="\n".join(lines))
