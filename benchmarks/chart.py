"""Draw the ratios that the suites saved as one chart, docs/chart.png, with a row for each thing that a user does."""

import json
import statistics
from pathlib import Path

from harness import RESULTS
from matplotlib.figure import Figure

CHART = Path(__file__).parent.parent / "docs" / "chart.png"
# Each row's label, and the titles of the tables that it is made of.
ROWS = {
    "Train a full-size network\nbeside PyTorch": ["Training full-size networks", "MiniLM"],
    "Train a small convolutional network\nbeside PyTorch": ["Convolutional training"],
    "Train a perceptron or a recurrent network\nbeside PyTorch": ["Perceptron training", "Recurrent"],
    "Serve a real ONNX model\nbeside ONNX Runtime": ["Real models"],
    "Serve a transformer in int8\nbeside ONNX Runtime's int8": ["Quantised models"],
    "Fit an estimator\nbeside scikit-learn's MLPClassifier": ["Estimators"],
}


def main() -> None:
    tables = {table["title"]: table for table in (json.loads(path.read_text()) for path in RESULTS.glob("*.json"))}
    if missing := [title for titles in ROWS.values() for title in titles if title not in tables]:
        raise SystemExit(f"{RESULTS} has no results for {missing}; run those suites first")
    rows = [[ratio for title in titles for ratio in tables[title]["ratios"].values()] for titles in ROWS.values()]
    means = [statistics.geometric_mean(ratios) for ratios in rows]
    figure = Figure((8, 0.55 * len(rows) + 1), layout="constrained")
    panel = figure.subplots()
    panel.barh(list(ROWS), [mean - 1 for mean in means], 0.6, left=1, color="#a6c8e8", label="geometric mean")
    places = [(ratio, row) for row, ratios in enumerate(rows) for ratio in ratios]
    panel.plot(*zip(*places, strict=True), "|", color="#1f4e79", markersize=10, label="one case")
    panel.axvline(1, color="black", linewidth=0.8)
    lowest, highest = min(1, *map(min, rows)), max(map(max, rows))
    panel.set(xscale="log", ylim=(len(rows) - 0.4, -0.6), xlabel="times as fast as the peer, on two cores")
    panel.set_xticks(ticks := [1, 1.5, 2, 3, 4, 6, 8, 12], [f"{tick}x" for tick in ticks])
    panel.set_xlim(0.97 * lowest, 1.05 * highest)
    panel.minorticks_off()
    panel.secondary_yaxis("right").set_yticks(range(len(rows)), [f"{mean:.1f}x" for mean in means])
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    figure.savefig(CHART, dpi=100)
    print(f"\nThe chart is in {CHART}")


if __name__ == "__main__":
    main()
