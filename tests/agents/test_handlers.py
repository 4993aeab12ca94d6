from dataclasses import replace

import pytest

from adk import ChatModelAgent, Handler, MemoryStore, Runner
from graphflow import DefinitionError, Message, ToolError, UnstorableValueError, UsageError, tool
from graphflow.testing import ScriptedModel, tool_call
from tests.agents.support import gated, in_order, lookup, only, texts

LOOKUP, REFUND = tool_call("lookup", {"id": "A"}), tool_call("refund", {"cents": 5})


def handler(name="Custom", **hooks):
    def method(hook):
        return lambda self, *arguments: hook(*arguments)

    return type(name, (Handler,), {key: method(hook) for key, hook in hooks.items()})()


def runner_for(handlers, *script, store=None, **options):
    model = ScriptedModel(in_order(*script))
    options.setdefault("tools", [lookup, gated([])])
    return model, Runner(ChatModelAgent(model=model, handlers=handlers, **options), store=store)


async def approve(runner, paused):
    return await runner.resume(paused.checkpoint_id, {only(paused).id: True})


def recorder(name, log):
    def state_hook(hook):
        return lambda ctx, state: log.append(f"{name}.{hook}")

    def wrapper(hook):
        async def wrap(ctx, request, call):
            log.append(f"{name}.{hook}(")
            result = await call(request)
            log.append(f"){name}")
            return result

        return wrap

    return handler(
        before_agent=state_hook("start"),
        before_model_rewrite_state=state_hook("before"),
        wrap_model=wrapper("model"),
        after_model_rewrite_state=state_hook("after"),
        wrap_tool=wrapper("tool"),
        after_agent=state_hook("end"),
    )


async def test_hooks_run_in_list_order_and_the_first_wrapper_is_outermost():
    log = []
    _, runner = runner_for([recorder("a", log), recorder("b", log)], LOOKUP, "done")
    await runner.run("go")
    turn = "a.before b.before a.model( b.model( )b )a a.after b.after"
    tools = "a.tool( b.tool( )b )a"
    assert " ".join(log) == f"a.start b.start {turn} {tools} {turn} a.end b.end"


async def test_finished_hooks_and_wrappers_do_not_run_again_on_resume():
    log = []
    _, runner = runner_for([recorder("a", log)], LOOKUP, REFUND, "done")
    paused = await runner.run("go")
    log.clear()
    await approve(runner, paused)
    assert " ".join(log) == "a.tool( )a a.before a.model( )a a.after a.end"


async def test_a_rewrite_is_paid_for_once_and_outlives_its_handler():
    summarizer = ScriptedModel(["in short"])

    async def summarize(ctx, state):
        if len(state.messages) == 3:
            summary = await ctx.call(summarizer, state.messages)
            state.messages = [Message.user(summary.text), *state.messages[1:]]
            state.instruction += " Go on."

    store, script = MemoryStore(), (LOOKUP, REFUND, "done")
    rewrite = handler(before_model_rewrite_state=summarize)
    _, old = runner_for([rewrite], *script, store=store, instruction="Old.")
    model, new = runner_for([], *script, store=store, instruction="New.")

    result = await approve(new, await old.run("a long story"))
    assert texts(model.requests[0].messages)[:2] == ["New. Go on.", "in short"]
    assert result.messages[0].text == "in short"


async def test_a_handler_added_by_a_deploy_joins_where_the_run_stands():
    log, store = [], MemoryStore()
    _, old = runner_for([], LOOKUP, REFUND, "done", store=store)
    _, new = runner_for([recorder("a", log)], LOOKUP, REFUND, "done", store=store)
    await approve(new, await old.run("go"))
    assert " ".join(log) == "a.tool( )a a.before a.model( )a a.after a.end"


async def test_a_lowered_limit_does_not_undo_turns_that_were_taken():
    store, script = MemoryStore(), (LOOKUP, LOOKUP, REFUND)
    _, old = runner_for([], *script, store=store)
    _, new = runner_for([], *script, store=store, max_iterations=1, on_max_iterations="return")
    result = await approve(new, await old.run("go"))
    assert result.messages[-1].text == "paid 5"


async def test_a_hidden_tool_is_neither_offered_nor_callable():
    def hide(ctx, state):
        state.tools = [offered for offered in state.tools if offered.name != "lookup"]

    model, runner = runner_for([handler(before_agent=hide)], REFUND, LOOKUP, "done")
    result = await approve(runner, await runner.run("go"))
    assert [[offered.name for offered in request.tools] for request in model.requests] == [
        ["refund"]
    ] * 3
    assert "no tool named 'lookup'" in result.messages[4].text


async def test_a_tool_that_a_hook_makes_is_there_after_a_resume():
    paid, fetched = [], []

    async def bring(ctx, state):
        name = await ctx.step("fetch", lambda: fetched.append(1) or "refund")
        state.tools.append(gated(paid, name))
        state.data["count"] = state.data.get("count", 0) + 1

    def report(ctx, state):
        state.output = str(state.data["count"])

    handlers = [handler(before_agent=bring, after_agent=report)]
    _, runner = runner_for(handlers, REFUND, "done", tools=[])
    result = await approve(runner, await runner.run("go"))
    assert (paid, fetched, result.output) == ([5], [1], "1")


async def test_a_gate_that_a_hook_puts_on_a_tool_holds_after_a_resume():
    def gate(ctx, state):
        state.tools = [tool(offered.fn, approval=True) for offered in state.tools]

    _, runner = runner_for([handler(before_agent=gate)], LOOKUP, LOOKUP, "done", tools=[lookup])
    second = await approve(runner, await runner.run("go"))
    assert only(second).address.startswith("agent/tools#2/")


async def test_data_is_each_runs_own_and_survives_a_resume():
    async def count(ctx, request, call):
        result = await call(request)
        request.data.setdefault("seen", []).append(request.name)
        return result

    def report(ctx, state):
        state.output = " ".join(state.data["seen"])

    _, runner = runner_for([handler(wrap_tool=count, after_agent=report)], LOOKUP, REFUND, "done")
    for paused in [await runner.run("go"), await runner.run("go")]:
        result = await approve(runner, paused)
        assert result.output == result.messages[-1].text == "lookup refund"


async def test_data_that_cannot_be_stored_is_refused_by_its_key():
    keep = handler(before_agent=lambda ctx, state: state.data.update(client=object()))
    with pytest.raises(UnstorableValueError, match=r"state.data\['client'\]"):
        await runner_for([keep], "done")[1].run("go")


async def test_a_hook_can_pause_and_earlier_hooks_stay_done():
    log = []

    async def ask(ctx, state):
        state.messages += [Message.user("before")]
        state.messages += [Message.user(await ctx.interrupt("more?", str))]

    _, runner = runner_for([recorder("a", log), handler("Ask", before_agent=ask)], "done")
    paused = await runner.run("go")
    result = await runner.resume(paused.checkpoint_id, {only(paused).id: "this"})
    assert texts(result.messages) == ["go", "before", "this", "done"]
    assert log.count("a.start") == 1


async def test_a_wrapper_that_pauses_after_the_tool_does_not_repeat_it():
    async def review(ctx, request, call):
        result = await call(request)
        return await ctx.interrupt(result.text, str)

    paid = []
    tools = [gated(paid, approval=False)]
    _, runner = runner_for([handler(wrap_tool=review)], REFUND, "done", tools=tools)
    paused = await runner.run("go")
    result = await runner.resume(paused.checkpoint_id, {only(paused).id: "reviewed"})
    assert (paid, result.messages[2].text) == ([5], "reviewed")


async def test_a_wrappers_request_lasts_one_attempt_and_its_reply_persists():
    async def shout(ctx, request, call):
        reply = await call(replace(request, messages=[*request.messages, Message.user("psst")]))
        return replace(reply, text=reply.text.upper())

    model, runner = runner_for([handler(wrap_model=shout)], "done")
    result = await runner.run("go")
    assert texts(model.requests[0].messages) == ["go", "psst"]
    assert texts(result.messages) == ["go", "DONE"]


async def test_a_wrapper_sees_the_tools_real_exception():
    def boom() -> str:
        raise KeyError("k")

    async def name_it(ctx, request, call):
        try:
            return await call(request)
        except KeyError as error:
            return {"missing": error.args[0]}

    _, runner = runner_for([handler(wrap_tool=name_it)], tool_call("boom"), "done", tools=[boom])
    assert (await runner.run("go")).messages[2].text == '{"missing":"k"}'


async def test_a_guard_refuses_with_a_tool_error_and_any_other_error_ends_the_run():
    def raising(error):
        async def guard(ctx, request, call):
            raise error

        return runner_for([handler(wrap_tool=guard)], LOOKUP, "done")[1]

    assert (await raising(ToolError("not now")).run("go")).messages[2].text == "Error: not now"
    with pytest.raises(ZeroDivisionError):
        await raising(ZeroDivisionError()).run("go")


async def test_after_the_model_the_last_message_decides():
    def veto(ctx, state):
        if state.messages[-1].tool_calls:
            state.messages = [*state.messages[:-1], Message.assistant("No tools today.")]

    def insist(ctx, state):
        if state.messages[-1].text == "meh":
            state.messages += [Message.user("Try harder.")]

    handlers = [handler(after_model_rewrite_state=hook) for hook in (veto, insist)]
    result = await runner_for(handlers, "meh", REFUND)[1].run("go")
    assert texts(result.messages) == ["go", "meh", "Try harder.", "No tools today."]


async def test_a_hook_can_finish_the_run():
    log = []
    stop = handler("Stop", before_agent=lambda ctx, state: state.finish("No.", stop_reason="veto"))
    model, runner = runner_for([stop, recorder("a", log)])
    result = await runner.run("go", conversation_id="c")

    assert (result.output, result.stop_reason, model.requests, log) == (
        "No.",
        "veto",
        [],
        ["a.end"],
    )
    assert texts(await runner.messages("c")) == ["go", "No."]


async def test_the_output_follows_a_last_message_that_after_agent_edits():
    def redact(ctx, state):
        state.messages = [*state.messages[:-1], replace(state.messages[-1], text="***")]

    _, runner = runner_for([handler(after_agent=redact)], "secret")
    assert (await runner.run("go", conversation_id="c")).output == "***"
    assert texts(await runner.messages("c")) == ["go", "***"]


async def test_a_conversation_keeps_what_was_said_however_the_history_is_rewritten():
    def prepare(ctx, state):
        given = Message.user(state.messages[-1].text.strip())
        state.messages = [Message.system("facts"), *state.messages[:-1], given]

    def trim(ctx, state):
        state.messages = state.messages[-1:]

    hooks = handler(before_agent=prepare, before_model_rewrite_state=trim)
    runner = Runner(ChatModelAgent(model=ScriptedModel(["1", "2"]), handlers=[hooks]))
    await runner.run(" a ", conversation_id="c")
    await runner.run(" b ", conversation_id="c")
    assert texts(await runner.messages("c")) == ["a", "1", "b", "2"]


async def test_later_runs_start_from_a_condensed_history():
    def condense(ctx, state):
        if state.messages[-1].text == "b":
            state.condense([Message.user("summary"), state.messages[-1]])

    model = ScriptedModel(["1", "2", "3"])
    runner = Runner(
        ChatModelAgent(model=model, handlers=[handler(before_model_rewrite_state=condense)])
    )
    for said in "abc":
        await runner.run(said, conversation_id="c")
    assert texts(model.requests[2].messages) == ["summary", "b", "2", "c"]
    assert texts(await runner.messages("c")) == ["a", "1", "b", "2", "c", "3"]


async def test_mistakes_in_a_handler_are_named():
    with pytest.raises(DefinitionError, match="before_model would never be called"):
        handler(before_model=print)
    returning = handler(before_agent=lambda ctx, state: [Message.user("lost")])
    with pytest.raises(UsageError, match="returned a list"):
        await runner_for([returning], "done")[1].run("go")
    appending = handler(before_agent=lambda ctx, state: state.messages.append(Message.user("x")))
    with pytest.raises(AttributeError, match=r"state.messages \+= \["):
        await runner_for([appending], "done")[1].run("go")
