"""Small PDF and Word files."""

from io import BytesIO
from zipfile import ZIP_DEFLATED, ZipFile

from pypdf import PdfWriter
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

SCAN = b"BI /W 1 /H 1 /BPC 8 /CS /G ID x EI"
NAMESPACES = (
    'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main" '
    'xmlns:m="http://schemas.openxmlformats.org/officeDocument/2006/math"'
)


def names(**entries):
    return DictionaryObject({NameObject(f"/{key}"): value for key, value in entries.items()})


def pdf(*pages, change=lambda writer: None):
    """Each page is a line of text, or the bytes of its drawing commands."""
    writer, output = PdfWriter(), BytesIO()
    font = names(Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    for content in pages:
        page, stream = writer.add_blank_page(600, 800), DecodedStreamObject()
        if isinstance(content, str):
            content = f"BT /F 12 Tf 50 700 Td ({content}) Tj ET".encode()
        stream.set_data(content)
        page[NameObject("/Resources")] = names(Font=names(F=font))
        page.replace_contents(stream.flate_encode())
    change(writer)
    writer.write(output)
    return output.getvalue()


def run(text):
    return f'<w:r><w:t xml:space="preserve">{text}</w:t></w:r>'


def paragraph(text):
    return f"<w:p>{run(text)}</w:p>"


def docx(body, **parts):
    """`parts` has further XML files by name, such as `footnotes`."""
    output = BytesIO()
    with ZipFile(output, "w", ZIP_DEFLATED) as archive:
        for name, xml in {"document": f"<w:body>{body}</w:body>", **parts}.items():
            archive.writestr(f"word/{name}.xml", f"<w:{name} {NAMESPACES}>{xml}</w:{name}>")
    return output.getvalue()
