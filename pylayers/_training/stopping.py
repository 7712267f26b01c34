"""Early stopping, and which way a monitored figure improves."""

import math
import re

from .._checks import number, warn, whole
from .history import History

# Words in the names of metrics. One that falls outweighs one that rises, as in "top5_error" or "brier_score".
_FALLING = re.compile(
    r".*(loss|error)(es|s)?|err|r?m[as]e|r?msle|n?rms[ed]?|s?mape|mase|medae|mad|sse|nll|perplexity|ppl|bp[cb]|xent|"
    r"(cross)?entropy|b?ce|[wc]er|eer|ece|brier|distance|dist|divergence|kld?|deviance|l[12]|huber|hinge|logcosh|cost|"
    r"pinball|crps|fid|residuals?|fpr|fnr"
)
_RISING = re.compile(
    r"acc|accuracy|top\d*|au(ro|pr)?c|ap|map|f\d|fbeta|precision|recall|sensitivity|specificity|m?iou|jaccard|dice|"
    r"score|bleu|rouge|psnr|ssim|corr|correlation|corrcoef|pearsonr?|spearmanr?|mcc|kappa|ndcg|mrr|likelihood|elbo|"
    r"similarity|reward|explained|hits?|correct"
)
_EXPLAINED_FRACTIONS = {"r2", "d2"}  # these rise whatever follows, as in "d2_absolute_error_score"


def mode_of(name: str) -> str | None:
    """Whether a figure of this name is best at its ``"min"`` or its ``"max"``, or None if the name does not tell."""
    words = re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    if _EXPLAINED_FRACTIONS.intersection(words):
        falls = words[-1] == "loss"
    elif any(map(_FALLING.fullmatch, words)):
        falls = True
    elif any(map(_RISING.fullmatch, words)):
        falls = False
    else:
        return None
    is_negated = not {"neg", "negative"}.isdisjoint(words)
    return "min" if falls != is_negated else "max"


class EarlyStopping:
    """Watches the figure `monitor` of the history."""

    def __init__(
        self, monitor: str, mode: str | None, known: list[str], patience: int | None, min_delta: float
    ) -> None:
        if monitor not in known:
            raise ValueError(f"expected monitor to be one of {known}, got {monitor!r}")
        if mode not in (None, "min", "max"):
            raise ValueError(f"expected monitor_mode to be 'min' or 'max', got {mode!r}")
        self.monitor, self.min_delta = monitor, number("min_delta", min_delta)
        self.patience = None if patience is None else whole("patience", patience, 1)
        mode = mode or mode_of(monitor)
        if mode is None:
            warn(f"guessing that a higher {monitor!r} is better; pass monitor_mode='min' or 'max'")
        self.mode = mode or "max"
        self._has_warned = False

    def as_loss(self, history: History, epoch: int = -1) -> float:
        """An epoch's figure, negated if need be so that lower is better."""
        if self.monitor not in history:
            raise ValueError(f"expected monitor to be one of {list(history)}, got {self.monitor!r}")
        value = history[self.monitor][epoch]
        return value if self.mode == "min" else -value

    def improves(self, history: History) -> bool:
        """Whether the latest epoch is the best so far."""
        latest = self.as_loss(history)
        if (math.isnan(latest) or latest == math.inf) and not self._has_warned:
            self._has_warned = True
            found = "NaN" if math.isnan(latest) else history[self.monitor][-1]
            warn(f"the monitored {self.monitor!r} is {found} after epoch {history.epochs}, which is no improvement")
        best = math.inf if history.best_epoch is None else self.as_loss(history, history.best_epoch)
        return latest < best - self.min_delta

    def should_stop(self, history: History) -> bool:
        best = -1 if history.best_epoch is None else history.best_epoch
        return self.patience is not None and history.epochs - 1 - best >= self.patience
