"""What routes ask FastAPI for."""

from collections.abc import AsyncIterator
from typing import Annotated
from urllib.parse import unquote

from fastapi import Depends, Path, Request
from fastapi.security import HTTPBearer
from pydantic import AfterValidator

from adk.server.core.refusal import Refusal
from adk.server.core.service import Service
from adk.server.http.access import Access


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def _access(request: Request) -> Access:
    access: Access = request.app.state.access
    return access


TheService = Annotated[Service, Depends(_service)]
TheAccess = Annotated[Access, Depends(_access)]
Segment = Annotated[str, AfterValidator(lambda segment: unquote(segment))]
"""A part of the path, which may hold encoded slashes."""
RunId = Annotated[Segment, Path(alias="checkpoint_id")]

_described_in_openapi = Depends(HTTPBearer(auto_error=False))


async def admit(
    request: Request, access: TheAccess, _: Annotated[object, _described_in_openapi]
) -> str | None:
    """Refuse a stranger. Return the caller's name, if the auth hook gives one."""
    if not (caller := await access.identify(request)):
        hint = "Send Authorization: Bearer and the token." if access.token else "Sign in first."
        raise Refusal(401, "Unauthorized", f"The credentials are missing or wrong. {hint}")
    return None if caller is True else caller


async def _stream_slot(service: TheService) -> AsyncIterator[None]:
    with service.stream_slot():
        yield


Actor = Annotated[str | None, Depends(admit)]
counted_as_stream = Depends(_stream_slot)
