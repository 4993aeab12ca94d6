"""A crash before and after every write: the same result, and no committed step runs again."""

import os

import anyio
import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

from adk import Runner, SQLiteStore
from adk.testing import CrashingStore, SimulatedCrash
from graphflow import Chain, Context, DefinitionError, RetryPolicy, StepError
from tests.durability import programs
from tests.durability.programs import PROGRAMS, Notes, broken, confirm, increment, note
from tests.durability.support import crash_at_every_write
from tests.runner.support import Ledger


@pytest.mark.parametrize("name", PROGRAMS)
async def test_each_program(name):
    target, value, output = PROGRAMS[name]
    events = {"go": 1} if name == "function" else {}
    assert await crash_at_every_write(target, value, events=events) == output


async def test_on_sqlite_where_commits_take_time_and_overlap(tmp_path):
    def new_store():
        return SQLiteStore(tmp_path / os.urandom(4).hex(), fsync=False)

    target, value, output = PROGRAMS["approvals"]
    assert await crash_at_every_write(target, value, new_store) == output


async def nap(ctx: Context, n: int) -> int:
    await ctx.sleep(30)
    return n


async def paying(ctx: Context, n: int) -> int:
    return n + len(await ctx.call(programs.pay, {}))


async def consulting(ctx: Context, n: int) -> int:
    return n + len(await ctx.call(HELPER, "go"))


HELPER = programs.agent("helper", [programs.tool_call("increment", {"n": 1})], tools=[increment])
LEAVES = {leaf.__name__: leaf for leaf in (increment, confirm, note, nap, paying, consulting)}


def build(tree):
    """A tree is a leaf's name, or a way to combine and two trees. Each gives an int for an int."""
    if isinstance(tree, str):
        return LEAVES[tree]
    way, a, b = tree[0], build(tree[1]), build(tree[2])

    async def add(parts: dict[str, int]) -> int:
        return parts["a"] + 2 * parts["b"]

    async def odd(n: int) -> int:
        return n % 2

    async def calls(ctx: Context, n: int) -> int:
        return await ctx.call(b, await ctx.call(a, n))

    async def gather(ctx: Context, n: int) -> int:
        return sum(await ctx.gather(lambda ctx: ctx.call(a, n), lambda ctx: ctx.call(b, n)))

    async def each(ctx: Context, n: int) -> int:
        return await ctx.call(b, sum(await ctx.map("each", a, [n, n + 1])))

    async def doomed(ctx: Context, n: int) -> int:
        return await ctx.call(broken, await ctx.call(a, n))

    async def recover(ctx: Context, n: int) -> int:
        try:
            return await ctx.call(doomed, n, retry=RetryPolicy(max_retries=1, initial_delay=0))
        except StepError as error:
            return await ctx.call(b, int(error.message))

    chains = {
        "then": lambda: Chain(int).then(a).then(b),
        "parallel": lambda: Chain(int).parallel({"a": a, "b": b}).then(add),
        "branch": lambda: Chain(int).branch(odd, {0: a, 1: b}),
        "fallback": lambda: Chain(int).then(doomed, fallback=b),
    }
    return chains[way]().compile() if way in chains else locals()[way]


WAYS = ["then", "parallel", "branch", "fallback", "calls", "gather", "each", "recover"]
TREES = st.recursive(
    st.sampled_from(list(LEAVES)), lambda t: st.tuples(st.sampled_from(WAYS), t, t), max_leaves=3
)


# Shrinking would take minutes, and the programs are small.
@settings(
    max_examples=int(os.environ.get("GRAPHFLOW_PROGRAMS", "3")),
    phases=[Phase.explicit, Phase.generate],
)
@given(st.tuples(st.sampled_from(WAYS), TREES, TREES))
@example(("fallback", "note", "increment"))
@example(("fallback", "consulting", "confirm"))
def test_random_programs(tree):
    child = build(tree)

    async def program(ctx: Context[None, Notes], n: int) -> tuple[int, list[int]]:
        return await ctx.call(child, n), sorted(ctx.state.seen)

    anyio.run(crash_at_every_write, program, 1)


@pytest.mark.parametrize(
    ("moment", "effects"), [({"before": "b"}, "abbc"), ({"after": "job/b"}, "abc")]
)
async def test_a_crash_at_a_named_step_cannot_be_caught(moment, effects):
    ledger = Ledger()

    async def job(ctx: Context) -> None:
        for name in "abc":
            try:
                await ctx.step(name, ledger.note, name)
            except Exception:
                ledger.append("caught")

    runner = Runner(job, store=CrashingStore(**moment))
    with pytest.raises(SimulatedCrash):
        await runner.run(checkpoint_id="a")
    assert (await runner.status("a"), ledger) == ("crashed", ["a", "b"])
    async with runner.worker() as worker:
        await worker.handle("a").result()
    assert ledger == list(effects)


def test_a_crash_needs_one_moment():
    with pytest.raises(DefinitionError, match="either before= or after="):
        CrashingStore()
