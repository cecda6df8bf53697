"""HTML in which every plain string is escaped, so that users' text can only ever be text."""

from __future__ import annotations

from collections.abc import Iterable
from html import escape
from typing import TypeAlias


class Html(str):
    """Markup that is safe as it stands."""


Content: TypeAlias = "str | Iterable[Content] | None"


def tag(name: str, /, *children: Content, **attributes: str | None) -> Html:
    """`name` may carry classes, as in "div.card". In attributes, "_" stands for "-"."""
    name, *classes = name.split(".")
    attributes["class"] = " ".join(classes) or None
    written = "".join(
        f' {key.replace("_", "-")}="{escape(value)}"'
        for key, value in attributes.items()
        if value is not None
    )
    closing = "" if name == "meta" else f"</{name}>"
    return Html(f"<{name}{written}>{_join(children)}{closing}")


def percent(fraction: float) -> str:
    return f"{fraction * 100:.2f}%"


def _join(content: Content) -> str:
    if content is None:
        return ""
    if isinstance(content, str):
        return content if isinstance(content, Html) else escape(content)
    return "".join(map(_join, content))
