from pathlib import Path

import pytest

from graphflow import Attachment, InvalidValueError, Message


def test_an_attachment_from_bytes():
    made = Attachment.from_bytes(b"a,b", media_type="text/csv", name="t.csv")
    assert made == Attachment("data:text/csv;base64,YSxi", media_type="text/csv", name="t.csv")


@pytest.mark.parametrize("url", ["photo.jpg", "C:\\photo.jpg", Path("photo.jpg"), b"\xff\xd8"])
def test_a_path_is_no_url(url):
    with pytest.raises(InvalidValueError, match="from_bytes"):
        Attachment(url, media_type="image/jpeg")


@pytest.mark.parametrize("text", [None, [{"type": "text", "text": "Hi"}]])
def test_a_message_takes_only_text(text):
    with pytest.raises(InvalidValueError, match="text is a str"):
        Message.user(text)
