"""The route that gives a run as a case. The server writes no file: its caller saves the text."""

import anyio.to_thread
from fastapi import APIRouter, Response

from adk.evals.files import as_yaml
from adk.evals.saving import case_of
from adk.server.http.dependencies import RunDep, StaffService

router = APIRouter()
_YAML = "application/yaml"


@router.get(
    "/runs/{checkpoint_id}/case", response_class=Response, responses={200: {"content": {_YAML: {}}}}
)
async def get_case(service: StaffService, run: RunDep) -> Response:
    """A file for `graphflow eval` that has this run, with its recording, as its one case."""
    case = await case_of(service.client, run.id)
    return Response(await anyio.to_thread.run_sync(as_yaml, {"cases": [case]}), media_type=_YAML)
