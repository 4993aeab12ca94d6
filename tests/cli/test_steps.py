"""`runs show --step`."""


def test_a_model_step_is_shown_with_what_was_sent(graphflow):
    graphflow("run", "app:agent", "refund 5", "--id", "r", typed="y\n")
    show = "runs", "show", "r", "--step"
    text = graphflow(*show, "desk/model#2").out
    assert "CHANGED SINCE desk/model\n  messages added: 2\n" in text
    assert "MESSAGE 1, user\n  refund 5\n" in text and "MESSAGE 3, tool refund (new)" in text
    assert "TOOL refund\n" in text and "\nOUTPUT\n" in text
    request = graphflow(*show, "desk/model#2", "--json").json["request"]
    assert [message["role"] for message in request["messages"]] == ["user", "assistant", "tool"]
    assert "INPUT\n" in graphflow(*show, "desk/tools/refund").out
    assert "no step at 'x'" in graphflow(*show, "x").err
    assert "Attempt 2" in graphflow(*show, "desk/model", "--attempt", "2").err


def test_a_failed_model_step_is_shown_with_its_request_and_its_error(graphflow):
    graphflow("run", "app:agent", "fail", "--id", "r")
    text = graphflow("runs", "show", "r", "--step", "desk/model").out
    assert "MESSAGE 1, user\n  fail\n" in text and "\nERROR\n" in text
