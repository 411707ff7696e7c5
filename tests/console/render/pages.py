from pausepoint.console.render.document import lines_of
from pausepoint.console.render.lines import UNLIMITED, plain


def page(blocks, width=UNLIMITED):
    return "\n".join(plain(line).rstrip() for line in lines_of(blocks, width))


def styled(blocks, style, width=80):
    """The text that has this style."""
    lines = lines_of(blocks, width)
    return "".join(text for line in lines for text, names in line if style in names.split())
