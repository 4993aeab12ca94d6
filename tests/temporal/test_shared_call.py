"""Callers who share a call get what each would have got alone."""

import asyncio

import pytest

from adk.temporal.shared_call import SharedCall


class Squares:
    def __init__(self):
        self.calls, self.may_return = [], asyncio.Event()

    async def __call__(self, numbers):
        self.calls.append(list(numbers))
        await self.may_return.wait()
        return {number: number**2 for number in numbers}


async def callers(shared, items):
    tasks = [asyncio.create_task(shared(item)) for item in items]
    await asyncio.sleep(0)
    return tasks


async def test_those_who_come_during_a_call_share_the_next_ones():
    tasks = await callers(SharedCall(squares := Squares(), limit=3), range(6))
    assert squares.calls == [[0]]
    squares.may_return.set()
    assert [(await task)[n] for n, task in enumerate(tasks)] == [0, 1, 4, 9, 16, 25]
    assert squares.calls == [[0], [1, 2, 3], [4, 5]]


async def test_the_others_go_on_if_the_first_of_a_group_is_cancelled():
    _, first, *others = await callers(SharedCall(squares := Squares()), range(4))
    first.cancel()
    squares.may_return.set()
    assert [(await task)[n] for n, task in enumerate(others, 2)] == [4, 9]


@pytest.mark.parametrize("items", [[0, "bad", 2, 3], [0, 2, "bad", 3]])
async def test_a_bad_item_fails_only_its_own_caller(items):
    tasks = await callers(SharedCall(squares := Squares()), items)
    squares.may_return.set()
    results = dict(zip(items, await asyncio.gather(*tasks, return_exceptions=True), strict=True))
    assert isinstance(results.pop("bad"), TypeError)
    assert {n: result[n] for n, result in results.items()} == {0: 0, 2: 4, 3: 9}
