"""The directive ``overview``: every class on the pages that it lists, as links under the pages' own headings."""

import re
from pathlib import Path
from typing import Any

from docutils.nodes import Node
from sphinx.util.docutils import SphinxDirective

# A heading with its underline, or a documented name. A dotted name is outside `nn`.
ENTRY = re.compile(
    r"^(?P<heading>\S.*)\n(?P<level>[=-])(?P=level)+$|^\.\. auto(?:class|function):: (?P<name>\w+)(?![\w.])", re.M
)


class Overview(SphinxDirective):
    has_content = True

    def run(self) -> list[Node]:
        lines = []
        for page in self.content:
            path = Path(self.env.doc2path(self.env.docname)).with_name(f"{page}.rst")
            self.env.note_dependency(str(path))
            groups: dict[str, list[str]] = {"": []}
            for entry in ENTRY.finditer(path.read_text()):
                if entry["name"]:
                    [*groups.values()][-1].append(f":obj:`~pylayers.nn.{entry['name']}`")
                elif entry["level"] == "-":
                    groups[f"*{entry['heading']}:* "] = []
            lines.append(f":doc:`{page}`")
            lines += [f"    {heading}{', '.join(links)}\n" for heading, links in groups.items() if links]
        return self.parse_text_to_nodes("\n".join(lines))


def setup(app: Any) -> None:
    app.add_directive("overview", Overview)
