"""Draw the ratios that the suites saved as one chart."""

import json
import statistics

from harness import RESULTS
from matplotlib.figure import Figure

ROW_INCHES = 0.2


def main() -> None:
    suites = [json.loads(path.read_text()) for path in sorted(RESULTS.glob("*.json"))]
    if not suites:
        raise SystemExit(f"there are no results in {RESULTS}; run a suite first")
    heights = [len(suite["ratios"]) + 1 for suite in suites]
    figure = Figure((10, ROW_INCHES * sum(heights) + 0.7 * len(suites)), layout="constrained")
    panels = figure.subplots(len(suites), squeeze=False, height_ratios=heights)[:, 0]
    for panel, suite in zip(panels, suites, strict=True):
        cases, ratios = list(suite["ratios"]), list(suite["ratios"].values())
        bars = panel.barh(cases, ratios, color=["tab:blue" if ratio >= 1 else "tab:orange" for ratio in ratios])
        panel.bar_label(bars, fmt="%.2fx", padding=3, fontsize=8)
        panel.axvline(1, color="black", linewidth=0.8)
        panel.set(xlim=(0, 1.1 * max(1, *ratios)), ylim=(len(cases) - 0.4, -0.6))
        panel.tick_params(labelsize=8)
        panel.spines[["top", "right"]].set_visible(False)
        peers, mean = ", ".join(suite["peers"]), statistics.geometric_mean(ratios)
        panel.set_title(f"{suite['title']}: geometric mean {mean:.2f}x\nagainst {peers}", loc="left", fontsize=9)
    panels[-1].set_xlabel("speed of pylayers, relative to the fastest peer")
    figure.savefig(RESULTS / "chart.png", dpi=120)
    print(f"\nThe chart is in {RESULTS / 'chart.png'}")


if __name__ == "__main__":
    main()
