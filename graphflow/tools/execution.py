"""Running a tool: its arguments are validated, a person may approve them, and then it runs."""

import hashlib
import json
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Literal

from pydantic_core import to_jsonable_python

from graphflow.base.concurrency import maybe_await
from graphflow.base.validate import Duration
from graphflow.journal.address import APPROVAL, ATTEMPT
from graphflow.journal.interrupts import interrupt_of
from graphflow.runtime.core.component import WrapperWork
from graphflow.runtime.core.matching import expect_no_interrupts, match_child
from graphflow.runtime.core.objects import Input
from graphflow.runtime.core.step import Step, Work
from graphflow.runtime.works import format_1
from graphflow.runtime.works.interrupts import InterruptWork, TimedOut
from graphflow.tools import wording
from graphflow.tools.answers import ApprovalRequest, Edit, Reject
from graphflow.tools.errors import ToolArgumentsError, ToolError, ToolRejectedError
from graphflow.tools.outcomes import Call, run_at_most_once, was_cut_off_before_fork
from graphflow.tools.parameters import Parameters
from graphflow.tools.review import EditReview
from graphflow.tools.shown import agreeing_parts, to_run_with
from graphflow.values.schema import explain

Approval = bool | Callable[[dict[str, Any]], bool | Awaitable[bool]]
Approver = Literal["staff", "user"]


class _ApprovalWork(InterruptWork):
    """The interrupt for an approval. It refuses an Edit whose arguments do not fit the tool."""

    harmless_to_repeat = True

    def __init__(self, parameters: Parameters, timeout: Duration | None, for_user: bool) -> None:
        super().__init__(
            "approval", bool | Reject | Edit, timeout, self._check_edit, for_user=for_user
        )
        self._parameters = parameters

    def schema(self) -> dict[str, Any]:
        schema = super().schema()
        # The "$id" makes each "$ref" in the embedded schema resolve against that schema.
        arguments = {"$id": "urn:graphflow:arguments", **self._parameters.schema}
        schema["$defs"]["Edit"]["properties"]["arguments"] = arguments
        return schema

    def _check_edit(self, answer: Any) -> None:
        if isinstance(answer, Edit):
            self._parameters.validate(answer.arguments)


class ToolExecutionWork(WrapperWork):
    """Validates, approves and runs a call of a tool. Every way to call a tool ends here."""

    def __init__(
        self,
        body: Work[Any, Any],
        description: str,
        parameters: Parameters,
        approval: Approval,
        approval_timeout: Duration | None,
        *,
        for_user: bool,
        idempotent: bool,
        placeable: bool,
    ) -> None:
        super().__init__(body)
        self.reaches_context = True  # It has child steps, which belong to its arguments.
        self.input_type, self.takes_stream = Mapping[str, Any], False
        self.details = {"description": description}
        self._parameters, self._idempotent = parameters, idempotent
        self._placeable, self._for_user = placeable, for_user
        self._approval, self._approval_timeout = approval, approval_timeout

    async def perform(self, step: Step, given: Mapping[str, Any], /) -> Any:
        """Run the tool. If a person edited its arguments, the Edit is attached to the step."""
        try:
            if step.replay.pending:
                self.preflight(step, given)
            arguments = self.validate(given)
            if self._placeable and (remote := step.run_elsewhere(self, dict(given))):
                return await remote
            # A stored approval or attempt marker still applies after a deploy that has dropped
            # the tool's `approval`, or has made it idempotent.
            needs_approval = _was_asked(step) or (
                self._approval and await self.needs_approval(arguments)
            )
            if needs_approval:
                given, arguments = await self._approved_and_reviewed(step, given, arguments)
            if self._idempotent and not step.replay.has(ATTEMPT):
                return await self.inner.perform(step, arguments)
            call = Call(
                body=self.inner,
                arguments=arguments,
                request=self._request(given, arguments),
                masked_arguments=self._parameters.shown({}, arguments),
                for_user=self._for_user,
            )
            return await run_at_most_once(step, call)
        except ToolError as error:
            if step.parent and any(above.work.kind == "tool" for above in step.parent.lineage()):
                error.is_from_inner_tool = True
            raise

    def preflight(self, step: Step, given: Any) -> None:
        """End the run if the call has an interrupt, and the tool now refuses its arguments.

        Telling the model of the bad arguments, as usual, would drop a person's answer.
        """
        try:
            arguments = self._parameters.validate(given)
        except ValueError as error:
            instead = f"has a tool {self.name!r} that refuses its arguments ({explain(error)})"
            expect_no_interrupts(step, instead)
        else:
            if step.run.check is not None and _was_asked(step):
                self._approval_step(step, given, arguments)

    def validate(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments as the function gets them. Raises ToolArgumentsError."""
        try:
            return self._parameters.validate(given)
        except ValueError as error:
            reason = explain(error)
        raise ToolArgumentsError(wording.BAD_ARGUMENTS(name=self.name, reason=reason))

    def shown(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The validated arguments as JSON data. A default that differs each time is None."""
        first: dict[str, Any] = self._parameters.shown(given, self.validate(given))
        if first != given:
            first = agreeing_parts(first, self._parameters.shown(given, self.validate(given)))
        return first

    def _request(self, given: Mapping[str, Any], arguments: dict[str, Any]) -> ApprovalRequest:
        return ApprovalRequest(self.name, self._parameters.shown(given, arguments))

    async def needs_approval(self, arguments: dict[str, Any]) -> bool:
        """Whether a person has to approve a call with these validated arguments."""
        verdict = self._approval(dict(arguments)) if callable(self._approval) else self._approval
        return bool(await maybe_await(verdict))

    def _approval_step(
        self, step: Step, given: Mapping[str, Any], arguments: dict[str, Any]
    ) -> Step:
        # An answer must never approve other arguments. Those that the model gave are part of the
        # address, and the digest covers the defaults too, which a deploy may change.
        text = json.dumps(to_jsonable_python(dict(given)), sort_keys=True)
        name = f"{APPROVAL}-{hashlib.sha256(text.encode()).hexdigest()[:16]}"
        # Validating a second time shows which defaults differ each time, such as a fresh id.
        first = self._parameters.shown(given, arguments)
        second = self._parameters.shown(given, self.validate(given))
        digest = step.digest_of([self.name, agreeing_parts(first, second)])
        interrupt = _ApprovalWork(self._parameters, self._approval_timeout, self._for_user)
        format_1.bind_approval(step, name, given, interrupt.schema)
        return match_child(step, name, interrupt, Input(digest) if digest else None, strict=False)

    async def _approved_and_reviewed(
        self, step: Step, given: Mapping[str, Any], arguments: dict[str, Any]
    ) -> tuple[Mapping[str, Any], dict[str, Any]]:
        """The arguments that a person has approved, and that the caller's hooks have seen."""
        review = step.attached(EditReview)
        while True:
            earlier = step.attached(Edit)
            given, arguments = await self._approved(step, given, arguments)
            if step.attached(Edit) is earlier:
                return given, arguments
            passed_on = given if review is None else review.passed_on(given)
            if passed_on is given or self.shown(passed_on) == self.shown(given):
                # An `approval` function sees the edit too, and may refuse it by raising.
                await self.needs_approval(arguments)
                return given, arguments
            given, arguments = passed_on, self.validate(passed_on)  # Nobody has approved these.

    async def _approved(
        self, step: Step, given: Mapping[str, Any], arguments: dict[str, Any]
    ) -> tuple[Mapping[str, Any], dict[str, Any]]:
        """The arguments that a person has approved, before and after validation."""
        while True:
            approval = self._approval_step(step, given, arguments)
            request = self._request(given, arguments)
            answer = await approval.execute(request)
            self._raise_if_rejected(answer)
            asked = approval.replay.asked
            approved = shown = (interrupt_of(asked).info if asked else request).arguments
            if isinstance(answer, Edit):
                step.attach(answer)
                approved = answer.arguments
            given = to_run_with(approved, shown, request.arguments, given)
            arguments = self.validate(given)
            # One approval allows one effect, and the run that a fork was copied from may spend it.
            is_copied = approval.replay.node.forks_since
            if not is_copied or (was_cut_off_before_fork(step) and not _was_asked(step)):
                return given, arguments

    def _raise_if_rejected(self, answer: object) -> None:
        match answer:
            case True | Edit():
                return
            case TimedOut():
                raise ToolRejectedError(wording.NOT_APPROVED_IN_TIME(name=self.name))
            case Reject(reason) if reason:
                raise ToolRejectedError(
                    wording.REJECTED(name=self.name) + wording.REASON(reason=reason)
                )
        raise ToolRejectedError(wording.REJECTED(name=self.name))


def _was_asked(step: Step) -> bool:
    pending = step.replay.pending
    return bool(pending) and any(name.startswith(APPROVAL) for name in pending)
