"""HTML and SVG built so that any plain string in it stays text."""

import html

from easyrec_stream.config.problems import printable


class Markup(str):
    """Made by `tag`, and so not escaped again."""


def tag(name: str, /, *children: object, **attributes: object) -> Markup:
    """`class_` is spelt class, and `text_anchor` text-anchor."""
    spelt = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_escape(value)}"'
        for key, value in attributes.items()
    )
    inner = "".join(each if isinstance(each, Markup) else _escape(each) for each in children)
    return Markup(f"<{name}{spelt}>{inner}</{name}>")


def _escape(value: object) -> str:
    return html.escape(f"{value:.1f}" if isinstance(value, float) else printable(str(value)))
