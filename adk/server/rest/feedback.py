"""Routes for the feedback on a run."""

from dataclasses import dataclass

from fastapi import APIRouter
from pydantic import BaseModel, Field

from adk.runner.feedback import MAX_COMMENT_LENGTH, Feedback
from adk.server.http.dependencies import RunDep, ViewDep

router = APIRouter()


class GivenFeedbackJson(BaseModel, extra="forbid"):
    """A score from 0, the worst, to 1, the best, and a comment."""

    score: float = Field(ge=0, le=1)
    comment: str = Field(default="", max_length=MAX_COMMENT_LENGTH)


@dataclass
class RunFeedbackJson:
    """What people think of a run. A user sees only their own feedback."""

    feedback: list[Feedback]


@router.get("/runs/{checkpoint_id}/feedback")
async def get_feedback(view: ViewDep, run: RunDep) -> RunFeedbackJson:
    """The feedback on a run."""
    return RunFeedbackJson(await view.feedback(run))


@router.post("/runs/{checkpoint_id}/feedback")
async def give_feedback(view: ViewDep, run: RunDep, given: GivenFeedbackJson) -> RunFeedbackJson:
    """Store the caller's feedback on a run, in place of their earlier one."""
    await view.give_feedback(run, given.score, given.comment)
    return RunFeedbackJson(await view.feedback(run))
