"""The directive ``onnx-operators``: the operators that ONNX files may use, and a table of the notes on them."""

import inspect
import itertools
from typing import Any

from docutils.nodes import Node
from sphinx.util.docutils import SphinxDirective

from pylayers._graph.onnx import OPERATORS


class OnnxOperators(SphinxDirective):
    def run(self) -> list[Node]:
        notes: dict[str, list[str]] = {}
        for name, function in sorted(OPERATORS.items()):
            if note := inspect.getdoc(function):
                notes.setdefault(" ".join(note.split("\n\n")[0].split()), []).append(name)
        by_initial = itertools.groupby(sorted(OPERATORS, key=str.lower), key=lambda name: name[0])
        lines = [f"- {', '.join(names)}" for _, names in by_initial]
        lines += ["", "Some have limits of their own, or are computed in a way that is worth knowing:"]
        lines += [
            "",
            ".. list-table::",
            "   :header-rows: 1",
            "   :widths: 30 70",
            "",
            "   * - Operator",
            "     - Notes",
        ]
        lines += [f"   * - {', '.join(names)}\n     - {note}" for note, names in notes.items()]
        return self.parse_text_to_nodes("\n".join(lines))


def setup(app: Any) -> None:
    app.add_directive("onnx-operators", OnnxOperators)
