"""Routes that need no credentials: signing a browser in, and the health check."""

from dataclasses import dataclass
from typing import Any, Literal
from urllib.parse import quote

from fastapi import APIRouter, Request, Response

from adk.server.errors import ApiError
from adk.server.http.dependencies import AccessDep
from adk.server.http.sessions import SESSION_SECONDS, Sessions

router = APIRouter()


@dataclass
class SignInJson:
    """The server's token."""

    token: str


@dataclass
class SignInStateJson:
    """Whether the caller is signed in, whether a token would help, and whether they are staff."""

    signed_in: bool
    takes_token: bool
    staff: bool


@dataclass
class HealthJson:
    """The server is up."""

    status: Literal["ok"]


@router.get("/health")
async def health() -> HealthJson:
    """For a load balancer."""
    return HealthJson("ok")


@router.get("/sign-in")
async def read_sign_in(request: Request, access: AccessDep) -> SignInStateJson:
    """Whether the caller is signed in."""
    caller = await access.identify(request)
    is_staff = caller is not None and caller.is_staff
    return SignInStateJson(caller is not None, access.token is not None, is_staff)


@router.post("/sign-in")
async def sign_in(
    request: Request, response: Response, access: AccessDep, body: SignInJson
) -> SignInStateJson:
    """Exchange the token for a cookie, which `EventSource` sends too."""
    if not access.is_token(body.token):
        raise ApiError(401, "Unauthorized", "That is not this server's token.")
    await _close_session(request, access.sessions)  # Or signing out would end only the new one.
    name, cookie = access.sessions.cookie_name, await access.sessions.open()
    response.set_cookie(name, cookie, max_age=SESSION_SECONDS, **_cookie_options(request))
    return SignInStateJson(signed_in=True, takes_token=True, staff=True)


@router.delete("/sign-in")
async def sign_out(request: Request, response: Response, access: AccessDep) -> SignInStateJson:
    """End the cookie's session, on every server of the store."""
    await _close_session(request, access.sessions)
    response.delete_cookie(access.sessions.cookie_name, **_cookie_options(request))
    return SignInStateJson(not access.guarded, access.token is not None, not access.guarded)


async def _close_session(request: Request, sessions: Sessions) -> None:
    if cookie := request.cookies.get(sessions.cookie_name):
        await sessions.close(cookie)


def _cookie_options(request: Request) -> dict[str, Any]:
    path = quote(request.scope.get("root_path") or "/")
    secure = request.scope["scheme"] == "https"
    return {"path": path, "secure": secure, "httponly": True, "samesite": "strict"}
