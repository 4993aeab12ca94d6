"""Routes that need no credentials: signing a browser in, and the health check."""

from dataclasses import dataclass
from typing import Any, Literal
from urllib.parse import quote

from fastapi import APIRouter, Request, Response

from adk.server.core.refusal import Refusal
from adk.server.http.access import SESSION_SECONDS
from adk.server.http.needs import TheAccess

router = APIRouter()


@dataclass
class SignIn:
    """The server's token."""

    token: str


@dataclass
class SignInState:
    """Whether the caller may use the other routes, and whether a token would help."""

    signed_in: bool
    takes_token: bool


@dataclass
class Health:
    """The server is up."""

    status: Literal["ok"]


@router.get("/health")
async def health() -> Health:
    """For a load balancer."""
    return Health("ok")


@router.get("/sign-in")
async def read_sign_in(request: Request, access: TheAccess) -> SignInState:
    """Whether the caller is signed in."""
    return SignInState(bool(await access.identify(request)), access.token is not None)


@router.post("/sign-in")
async def sign_in(
    request: Request, response: Response, access: TheAccess, body: SignIn
) -> SignInState:
    """Exchange the token for a cookie, which `EventSource` sends too."""
    if not access.is_token(body.token):
        raise Refusal(401, "Unauthorized", "That is not this server's token.")
    cookie = access.new_session()
    response.set_cookie(access.cookie_name, cookie, max_age=SESSION_SECONDS, **_bounds(request))
    return SignInState(signed_in=True, takes_token=True)


@router.delete("/sign-in")
async def sign_out(request: Request, response: Response, access: TheAccess) -> SignInState:
    """Clear the cookie."""
    response.delete_cookie(access.cookie_name, **_bounds(request))
    return SignInState(not access.guarded, access.token is not None)


def _bounds(request: Request) -> dict[str, Any]:
    path = quote(request.scope.get("root_path") or "/")
    secure = request.scope["scheme"] == "https"
    return {"path": path, "secure": secure, "httponly": True, "samesite": "strict"}
