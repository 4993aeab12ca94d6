"""Feedback over HTTP."""

from adk.server import Staff
from tests.server.support import echo, get, serving


def auth(request):
    name = request.headers["x-user"]
    return Staff(name) if name == "sam" else name


async def test_a_user_and_staff_each_have_their_own_feedback():
    async with serving(echo, auth=auth) as client:

        async def give(id, **body):
            return await client.post(f"/runs/{id}/feedback", json=body)

        client.headers["x-user"] = "ann"
        await client.post("/runs?wait=9", json={"input": "Hi", "checkpoint_id": "mine"})
        assert (await give("mine", score=5)).status_code == 422
        assert (await give("mine", score=1, comment="Thanks.")).status_code == 200

        client.headers["x-user"] = "sam"
        [run] = (await get(client, "/runs", feedback="positive"))["runs"]
        both = (await give(run["checkpoint_id"], score=0, comment="Untrue.")).json()["feedback"]
        said = [(given["actor"], given["score"], given["comment"]) for given in both]
        assert said == [(None, 1, "Thanks."), ("sam", 0, "Untrue.")]
        assert len((await get(client, "/runs", feedback="negative"))["runs"]) == 1
        assert (await get(client, "/runs", feedback="positive"))["runs"] == []

        client.headers["x-user"] = "ann"
        assert (await get(client, "/runs/mine/feedback"))["feedback"] == both[:1]
        assert (await client.get("/runs?feedback=negative")).status_code == 403
