"""All the routes and checks, put together."""

from dataclasses import dataclass
from typing import Any

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.types import Lifespan

from adk.server import console
from adk.server.ag_ui import endpoint as ag_ui
from adk.server.core.service import Service
from adk.server.http.access import Access
from adk.server.http.gate import Gate, reworded
from adk.server.http.needs import admit
from adk.server.http.replies import JSONReply
from adk.server.mcp import endpoint as mcp
from adk.server.mcp.tools import Tools
from adk.server.rest import events, reading, runs, sign_in
from adk.wire.runs import Error


@dataclass
class Refused:
    """The request could not be met."""

    error: Error


_description = APIRouter()


@_description.get("/openapi.json", include_in_schema=False)
async def _describe(request: Request) -> Response:
    servers = [{"url": request.scope.get("root_path") or "/"}]
    return JSONReply(request.app.openapi() | {"servers": servers})


def build_app(
    service: Service,
    access: Access,
    lifespan: Lifespan[FastAPI],
    *,
    max_body_bytes: int,
    max_depth: int,
) -> FastAPI:
    """The app behind a Server."""
    refusals: dict[int | str, Any] = {"default": {"model": Refused, "description": "A refusal."}}
    app = FastAPI(
        title="Graphflow",
        version="1",
        openapi_url=None,  # Ours asks for credentials, and FastAPI's pages load from other sites.
        lifespan=lifespan,
        default_response_class=JSONReply,
        responses=refusals,
        exception_handlers={HTTPException: reworded, RequestValidationError: reworded},
        generate_unique_id_function=lambda route: route.name,
        telemetry={"operation_spans": False},
    )
    app.state.service, app.state.access, app.state.tools = service, access, Tools(service)
    for router in (runs.router, events.router, reading.router, ag_ui.router, mcp.router):
        app.include_router(router, dependencies=[Depends(admit)])
    app.include_router(_description, dependencies=[Depends(admit)])
    app.include_router(sign_in.router)
    app.router.routes.extend(console.routes())
    app.add_middleware(Gate, access, max_body_bytes, max_depth)
    if access.origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=access.origins,
            allow_methods=["*"],
            allow_headers=["*"],
            allow_credentials=True,
        )
    return app
