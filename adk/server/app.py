"""The FastAPI app: all the routes and middleware, put together."""

import json
import re
from dataclasses import dataclass
from typing import Any

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.types import Lifespan

from adk.server import console
from adk.server.ag_ui import endpoint as ag_ui
from adk.server.http.access import Access
from adk.server.http.dependencies import authenticate
from adk.server.http.middleware import RequestGuard, framework_error_response
from adk.server.http.responses import EscapingJSONResponse
from adk.server.mcp import endpoint as mcp
from adk.server.mcp.tools import TargetTools
from adk.server.rest import (
    cases,
    conversations,
    feedback,
    interrupts,
    listings,
    runs,
    sign_in,
    steps,
    users,
)
from adk.server.service.service import Service
from adk.wire.refusals import InvalidJson, MismatchJson
from adk.wire.runs import ErrorJson
from graphflow.values.delta import to_text


@dataclass
class RefusedJson:
    """The request could not be met."""

    error: MismatchJson | InvalidJson | ErrorJson


_description = APIRouter()


@_description.get("/openapi.json", include_in_schema=False)
async def _describe(request: Request) -> Response:
    servers = [{"url": request.scope.get("root_path") or "/"}]
    return EscapingJSONResponse(_with_public_names(request.app.openapi()) | {"servers": servers})


def _with_public_names(description: dict[str, Any]) -> dict[str, Any]:
    """Name the schema of `RunJson` "Run", and so on. Users' generated clients have those names."""
    classes = [name for name in description["components"]["schemas"] if name.endswith("Json")]
    stems = "|".join(name.removesuffix("Json") for name in classes)
    renamed: dict[str, Any] = json.loads(re.sub(rf"\b({stems})Json\b", r"\1", to_text(description)))
    return renamed


def build_app(
    service: Service,
    access: Access,
    lifespan: Lifespan[FastAPI],
    *,
    max_body_bytes: int,
    max_depth: int,
) -> FastAPI:
    """The app behind a Server."""
    errors: dict[int | str, Any] = {"default": {"model": RefusedJson, "description": "An error."}}
    app = FastAPI(
        title="Graphflow",
        version="1",
        # Our own route needs credentials, and FastAPI's docs pages load scripts from other sites.
        openapi_url=None,
        lifespan=lifespan,
        default_response_class=EscapingJSONResponse,
        responses=errors,
        exception_handlers={
            HTTPException: framework_error_response,
            RequestValidationError: framework_error_response,
        },
        generate_unique_id_function=lambda route: route.name,
        telemetry={"operation_spans": False},
    )
    app.state.service, app.state.access = service, access
    app.state.tools = TargetTools(service.targets)
    for routes in (
        runs,
        listings,
        interrupts,
        conversations,
        users,
        steps,
        feedback,
        cases,
        ag_ui,
        mcp,
    ):
        app.include_router(routes.router, dependencies=[Depends(authenticate)])
    app.include_router(_description, dependencies=[Depends(authenticate)])
    app.include_router(sign_in.router)
    app.router.routes.extend(console.routes())
    app.add_middleware(RequestGuard, access, max_body_bytes, max_depth)
    if access.origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=access.origins,
            allow_methods=["*"],
            allow_headers=["*"],
            allow_credentials=True,
        )
    return app
