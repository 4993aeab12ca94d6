"""What an attachment holds, for the APIs that want it spelled out."""

from base64 import b64decode, b64encode
from urllib.parse import unquote_to_bytes

from graphflow.messages.message import Attachment, Message
from graphflow.models.errors import BadRequestError


def media_type(attachment: Attachment) -> str:
    """The media type in lower case, without parameters."""
    return attachment.media_type.partition(";")[0].strip().lower()


def is_image(attachment: Attachment) -> bool:
    """Whether it is sent as a picture."""
    return media_type(attachment).startswith("image/")


def base64_data(attachment: Attachment) -> str | None:
    """The content of a `data:` URL in base64, or None for a link."""
    if attachment.url[:5].lower() != "data:":
        return None
    header, _, data = attachment.url.partition(",")
    is_base64 = header.lower().endswith(";base64")
    return data if is_base64 else b64encode(unquote_to_bytes(data)).decode()


def inline_text(attachment: Attachment) -> str | None:
    """A text file's name and content, or None for anything else. Any model can read this form."""
    kind = media_type(attachment)
    is_text = kind.startswith("text/") or kind in ("application/json", "application/xml")
    if not is_text or (data := base64_data(attachment)) is None:
        return None
    try:
        text = b64decode(data).decode("utf-8-sig")
    except ValueError as error:
        raise unsendable(attachment, "it is not UTF-8 text. Convert it") from error
    return f"{file_name(attachment)}:\n{text}"


def file_name(attachment: Attachment) -> str:
    """Its name, or one made from its type: servers tell a file's format by the extension."""
    from mimetypes import guess_extension

    return attachment.name or f"file{guess_extension(media_type(attachment)) or ''}"


def unsendable(attachment: Attachment, reason: str) -> BadRequestError:
    """The error for an attachment that would otherwise be lost."""
    return BadRequestError(
        f"Cannot send the attachment {file_name(attachment)!r} ({attachment.media_type}): {reason}."
    )


def refuse_attachments(message: Message) -> None:
    """No API takes attachments from the system or the assistant."""
    if message.attachments:
        reason = f"{message.role} messages cannot carry one. Move it to a user message"
        raise unsendable(message.attachments[0], reason)
