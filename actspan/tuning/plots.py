"""Score against each searched key and, for two keys, a heat map."""

import io
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from actspan.tuning.ledger import Ledger, Trial
from actspan.tuning.space import Range

COLUMNS, PANEL_INCHES = 3, (4.2, 3.4)
MAX_CELLS = 8


def score_plots(ledger: Ledger) -> bytes:
    """A PNG. Scores compare only within a rung, so each rung has its colour."""
    trials = [trial for trial in ledger.trials if trial.status in ("finished", "stopped")]
    varied = [key for key in ledger.space.axes if len({trial.keys[key] for trial in trials}) > 1]
    keys = varied or list(ledger.space.axes)
    panels = len(keys) + (len(keys) == 2)
    columns, rows = min(panels, COLUMNS), -(-panels // COLUMNS)
    with rc_context({"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}):
        figure = Figure((PANEL_INCHES[0] * columns, PANEL_INCHES[1] * rows), layout="constrained")
        for place, key in enumerate(keys):
            _scatter(figure.add_subplot(rows, columns, place + 1), key, ledger, trials)
        figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=5)
        if len(keys) == 2:
            _heat_map(figure.add_subplot(rows, columns, panels), keys, ledger, trials)
        content = io.BytesIO()
        figure.savefig(content, format="png", dpi=110)
    return content.getvalue()


def _scatter(panel: Axes, key: str, ledger: Ledger, trials: list[Trial]) -> None:
    axis = ledger.space.axes[key]

    def position(value: Any) -> float:
        if isinstance(axis, list):
            return axis.index(value)
        return float(np.log10(value)) if axis.log else value

    series = {
        f"after {share:.0%}": [
            (trial, trial.rung_scores[rung]) for trial in trials if len(trial.rung_scores) > rung
        ]
        for rung, share in enumerate(ledger.rung_shares)
    }
    series["at the end"] = [(trial, trial.score or 0) for trial in trials if trial.status == "finished"]
    for label, scored in series.items():
        panel.scatter(
            [position(trial.keys[key]) for trial, _ in scored], [score for _, score in scored], label=label
        )
    ticks, labels = _cells(axis, 5)
    panel.set_xticks(list(map(position, ticks)), labels)
    panel.set(xlabel=key, ylabel="validation mAP")


def _heat_map(panel: Axes, keys: list[str], ledger: Ledger, trials: list[Trial]) -> None:
    """Each cell shows its best trial at the furthest point that all trials reached, so that cells compare."""
    rungs = min((len(trial.rung_scores) for trial in trials if trial.status == "stopped"), default=0)
    axes = [ledger.space.axes[key] for key in keys]
    (across, across_labels), (up, up_labels) = cells = [_cells(axis, 5) for axis in axes]
    scores = np.full((len(up), len(across)), np.nan)
    for trial in trials:
        column, row = (
            _nearest(a, c[0], trial.keys[key]) for a, c, key in zip(axes, cells, keys, strict=True)
        )
        score = trial.rung_scores[rungs - 1] if 0 < rungs <= len(trial.rung_scores) else trial.score
        scores[row, column] = np.fmax(scores[row, column], score or 0)
    image: Any = panel.imshow(scores, origin="lower", aspect="auto", cmap="Blues")
    for row, column in np.argwhere(~np.isnan(scores)):
        colour = "white" if image.norm(scores[row, column]) > 0.6 else "black"
        panel.text(column, row, f"{scores[row, column]:.1f}", ha="center", va="center", color=colour, size=8)
    panel.set_xticks(range(len(across)), across_labels)
    panel.set_yticks(range(len(up)), up_labels)
    when = f"after {ledger.rung_shares[rungs - 1]:.0%} of the steps" if rungs else "at the end"
    panel.set(xlabel=keys[0], ylabel=keys[1])
    panel.set_title(f"validation mAP {when}", size=10)


def _cells(axis: Range | list[Any], count: int) -> tuple[list[Any], list[str]]:
    if isinstance(axis, list):
        return axis, list(map(str, axis))
    if axis.whole and axis.high - axis.low < MAX_CELLS:
        centres = np.arange(axis.low, axis.high + 1)
    else:
        centres = (np.geomspace if axis.log else np.linspace)(axis.low, axis.high, count)
    return centres.tolist(), [f"{centre:.3g}" for centre in centres]


def _nearest(axis: Range | list[Any], centres: list[Any], value: Any) -> int:
    if isinstance(axis, list):
        return axis.index(value)
    scale = np.log if axis.log else np.asarray
    return int(np.abs(scale(centres) - scale(value)).argmin())
