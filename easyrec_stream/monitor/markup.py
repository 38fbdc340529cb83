"""HTML and SVG built so that any plain string in it stays text."""

import html

from easyrec_stream.logs import printable


class Markup(str):
    """Text that is already HTML. `tag` escapes every other child."""


def tag(name: str, /, *children: object, **attributes: object) -> Markup:
    """An element. The attribute `class_` is written as class, `text_anchor` as text-anchor."""
    settings = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_escape(value)}"'
        for key, value in attributes.items()
    )
    inner = "".join(each if isinstance(each, Markup) else _escape(each) for each in children)
    return Markup(f"<{name}{settings}>{inner}</{name}>")


def _escape(value: object) -> str:
    return html.escape(f"{value:.1f}" if isinstance(value, float) else printable(str(value)))
