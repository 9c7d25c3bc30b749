"""Building pages as trees, so that the library escapes every name and note."""

from typing import Any
from xml.etree.ElementTree import Element, tostring

from sojourn.core.files import printable


def tag(name: str, *children: Any, **attributes: Any) -> Element:
    """Anything but an element is text. `class_` is class, and `text_anchor` is text-anchor."""
    element = Element(
        name, {key.rstrip("_").replace("_", "-"): str(v) for key, v in attributes.items()}
    )
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif len(element):
            element[-1].tail = (element[-1].tail or "") + printable(str(child))
        else:
            element.text = (element.text or "") + printable(str(child))
    return element


def table(heads: list[str], rows: list[list[Any]]) -> Element:
    head = [tag("tr", *(tag("th", each) for each in heads))] * bool(heads)
    return tag("table", *head, *(tag("tr", *(tag("td", cell) for cell in row)) for row in rows))


def document(root: Element) -> bytes:
    return b"<!doctype html>" + tostring(root, "utf-8", "html")
