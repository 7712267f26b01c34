"""Estimators for scikit-learn. They need the ``sklearn`` extra."""

from __future__ import annotations

import copy
import inspect
import itertools
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets, is_multilabel
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from . import nn, optim
from ._checks import warn
from ._runtime.random import private_stream
from ._training.batches import is_sparse, take
from ._training.fitting import fit
from ._training.inference import predict
from ._training.losses import WeightsInTarget
from ._training.predictions import main_part, threshold_of
from ._trees import map_leaves
from ._types import Activity, Array
from .ops._compute import elementwise, softmax

__all__ = ["Classifier", "Regressor"]

# Targets whose rounding error, in the model's type, is above this fraction of their spread need a wider type.
_TOLERABLE_ROUNDING = 1e-4
# The options that have options of their own.
_PARTS = ("method", "criterion")


@dataclass(eq=False, repr=False)
class _Network(BaseEstimator):
    """What the two estimators share: their options, making the model, and running it."""

    model: nn.Module | Callable[[int, int], nn.Module] | None = None
    _: KW_ONLY
    hidden_layer_sizes: int | Sequence[int] = (100,)
    criterion: nn.Criterion | None = None
    method: optim.Optimizer | None = None
    learning_rate: float = 1e-3
    weight_decay: float = 0.0
    epochs: int = 100
    batch_size: int = 128
    patience: int | None = None
    validation_fraction: float = 0.1
    dtype: Any = None
    random_state: Any = None
    verbose: bool = False

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The options. With `deep`, those of the optimiser and the criterion too, such as ``method__learningRate``."""
        found = super().get_params(deep)
        for part in _PARTS if deep else ():
            found |= {f"{part}__{name}": value for name, value in _options_of(getattr(self, part)).items()}
        return found

    def set_params(self, **params: Any) -> Self:
        """Set options. One such as ``method__learningRate`` makes a new optimiser, and leaves the given one alone."""
        nested = {key for key in params for part in _PARTS if key.startswith(f"{part}__")}
        super().set_params(**{key: value for key, value in params.items() if key not in nested})
        for part in _PARTS:
            changes = {key.partition("__")[2]: params[key] for key in nested if key.startswith(f"{part}__")}
            given = getattr(self, part)
            options = _options_of(given)
            if unknown := sorted(changes.keys() - options.keys()):
                known = f"{given!r:.60} has {list(options)}" if given else f"give the estimator a {part} first"
                raise ValueError(f"cannot set {part}__{unknown[0]}: {known}")
            if changes:
                setattr(self, part, type(given)(**options | changes))
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _validate(self, X: Any, y: Any = "no_validation", **options: Any) -> Any:
        # Integers and sparse matrices stay as they are, since a batch at a time is converted.
        return validate_data(self, X, y, accept_sparse="csr", allow_nd=self.model is not None, **options)

    def _given_criterion(self) -> nn.Criterion | None:
        if self.criterion is not None and not isinstance(self.criterion, nn.Criterion):
            raise TypeError(f"expected criterion to be one such as nn.HuberCriterion(), got {self.criterion!r:.60}")
        return copy.deepcopy(self.criterion)

    def _warn_of_unused_options(self) -> None:
        reasons = {}
        if self.method is not None:
            reasons["learning_rate"] = reasons["weight_decay"] = "method is given; set it on that optimiser"
        if self.model is not None:
            reasons["hidden_layer_sizes"] = "model is given"
        if self.patience is None:
            reasons["validation_fraction"] = "patience is None"
        for name, reason in reasons.items():
            if not np.array_equal(np.ravel(getattr(self, name)), np.ravel(getattr(_Network, name))):
                warn(f"{type(self).__name__}: {name}={getattr(self, name)!r} has no effect, since {reason}")

    def _hold_out(self, strata: Array, seed: int) -> Array | None:
        """A stratified split, in which every class of two samples or more is on both sides."""
        if not 0 < self.validation_fraction < 1:
            raise ValueError(f"expected a validation_fraction between 0 and 1, got {self.validation_fraction}")
        shuffled = np.random.default_rng(seed).permutation(len(strata))
        by_class = shuffled[np.argsort(strata[shuffled], kind="stable")]
        held_out = np.zeros(len(strata), bool)
        for members in np.split(by_class, np.cumsum(np.bincount(strata))[:-1]):
            count = max(1, round(self.validation_fraction * len(members)))
            held_out[members[: min(count, len(members) - 1)]] = True
        return held_out if held_out.any() else None

    def _train(
        self,
        X: Array,
        y: Array,
        weights: Array | None,
        outputs: int,
        criterion: nn.Criterion,
        strata: Array | None = None,
    ) -> None:
        """`strata` has each sample's class, if there are classes to spread over the validation data."""
        self._warn_of_unused_options()
        seed, data_type = int(check_random_state(self.random_state).randint(2**31)), X.dtype
        with private_stream(np.random.default_rng(seed)):
            model = self._make_model(X, outputs)
        if X.dtype.kind == "f":
            X = X.astype(model.type(), copy=False) if is_sparse(X) else np.ascontiguousarray(X, model.type())
        target: Activity = y
        if weights is not None:
            if not weights.all():
                strata = None if strata is None else strata[weights > 0]
                X, y, weights = (array[weights > 0] for array in (X, y, weights))
            target, criterion = [y, weights / weights.mean()], WeightsInTarget(criterion)
        validation: Any = None if self.patience is None else self.validation_fraction or None
        if validation is not None and strata is not None and (held_out := self._hold_out(strata, seed)) is not None:
            validation = X[held_out], map_leaves(lambda array: array[held_out], target)
            X, target = X[~held_out], map_leaves(lambda array: array[~held_out], target)
        self.history_ = fit(
            self._trained_part(model),
            criterion,
            X,
            target,
            method=copy.deepcopy(self.method) or optim.AdamW(self.learning_rate, weightDecay=self.weight_decay),
            epochs=self.epochs,
            batch_size=self.batch_size,
            seed=seed,
            validation=validation,
            metrics=(),
            patience=self.patience,
            progress=bool(self.verbose),
        )
        if self.model is None and self.dtype is None and data_type == np.float64:
            model.double()
        self.model_ = model.clearState().evaluate()
        self.n_iter_, self.loss_curve_ = self.history_.epochs, self.history_.get("loss", [])

    def _make_model(self, X: Array, outputs: int) -> nn.Module:
        if self.model is None:
            sizes = [X.shape[1], *np.atleast_1d(self.hidden_layer_sizes).tolist(), outputs]
            layers = [[nn.ReLU(inplace=True), nn.Linear(*pair)] for pair in itertools.pairwise(sizes)]
            model = nn.Sequential(*list(itertools.chain(*layers))[1:])
            # The noise of drawing batches hides float32's rounding. A single batch has none, and is quick in float64.
            model.type(
                self.dtype or (np.float64 if X.dtype == np.float64 and X.shape[0] <= self.batch_size else np.float32)
            )
            return nn.init.xavier_uniform(model)
        made: Any = self.model
        if callable(made):
            made = made.clone() if isinstance(made, nn.Module) else made(X.shape[1], outputs)
        if not isinstance(made, nn.Module):
            raise TypeError(f"expected model to be a module, or a function that makes one, got {made!r:.60}")
        if self.dtype is not None:
            made.type(self.dtype)
        output = predict(made, take(X, slice(2)))
        if not isinstance(output, np.ndarray):
            raise ValueError(f"expected the model to give one array, got a table of {len(output)}")
        found = output.shape[1:]
        if found != (outputs,) and (found, outputs) != ((), 1):
            raise ValueError(f"expected the model to give {outputs} outputs for each sample, got shape {found}")
        return made

    def _trained_part(self, model: nn.Module) -> nn.Module:
        """The part of the model that the criterion follows."""
        return model

    def _run(self, X: Any) -> Array:
        check_is_fitted(self, "model_")
        X, part = self._validate(X, reset=False), self._trained_part(self.model_)
        output = predict(part, X, batch_size=max(self.batch_size, 256))
        part.clearState()
        return output


@dataclass(eq=False, repr=False, kw_only=True)
class Classifier(ClassifierMixin, _Network):
    """A network that classifies. Labels may be of any type, or a matrix of 0 and 1 with a column for each label.

    The features may be a sparse matrix, of which one batch at a time is made dense.

    :param model: A module that gives a score for each class, in the order of `classes_`; it is copied, weights and all.
        Or a function from the numbers of features and of classes to such a module. By default, a perceptron with ReLU
        between its layers and `hidden_layer_sizes`.
    :param criterion: The loss; by default the cross-entropy, or for a matrix of labels the binary cross-entropy. It
        gets labels from 0 or from 1, as its `zeroBased` says. With one of yes-or-no targets, such as
        :class:`~pylayers.nn.BCEWithLogitsCriterion`, two classes have one output between them, and more have one each.
    :param method: An optimiser, which is copied. By default Adam, with `learning_rate` and a decoupled `weight_decay`.
        A search can vary its options, and the criterion's, under names such as ``method__momentum``.
    :param patience: Hold out `validation_fraction` of each class, stop after this many epochs in which their loss has
        not fallen, and keep the best weights.
    :param dtype: The type to compute in. By default a model keeps its own. The perceptron trains in float32; given
        float64 data it predicts in float64, and trains in it too if all the samples fit in one batch.
    :param class_weight: ``"balanced"``, or a dict from labels to weights. It multiplies `sample_weight`.

    After :meth:`fit` there are `model_`, `classes_`, `history_`, `loss_curve_` and `n_iter_`.
    """

    class_weight: Any = None

    _is_multilabel = False
    _answers_yes_or_no = False  # whether each output stands alone, rather than in a softmax with the others

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train a new model."""
        is_matrix = y is not None and is_multilabel(y)
        X, y = self._validate(X, y, multi_output=is_matrix)
        check_classification_targets(y)
        criterion, weights = self._given_criterion(), _as_weights(sample_weight, X)
        labels: Any
        if is_matrix:
            criterion = criterion or nn.MultiLabelSoftMarginCriterion()
            if self.class_weight is not None or hasattr(main_part(criterion), "zeroBased"):
                advice = "use one such as nn.BCEWithLogitsCriterion(posWeight=...)"
                raise ValueError(f"a matrix of labels needs a yes-or-no criterion, and no class_weight; {advice}")
            classes, labels, truths = np.arange(y.shape[1]), None, (y.toarray() if is_sparse(y) else y) > 0
        else:
            criterion = criterion or nn.CrossEntropyCriterion(zeroBased=True)
            classes, labels = np.unique(y, return_inverse=True)
            weights, truths = self._with_class_weights(weights, X, y, classes, labels), None
            if threshold_of(main_part(criterion)) is not None:
                truths = labels[:, None] == ([1] if len(classes) == 2 else np.arange(len(classes)))
        part = main_part(criterion)
        self._is_multilabel, self._answers_yes_or_no = is_matrix, truths is not None
        if truths is None:
            target, outputs = np.add(labels, not getattr(part, "zeroBased", True)), len(classes)
        else:
            takes_signs = isinstance(part, (nn.MarginCriterion, nn.SoftMarginCriterion))
            target, outputs = np.where(truths, 1, -takes_signs).astype(np.int8), truths.shape[1]
        self._train(X, target, weights, outputs, _of_raw_scores(criterion), strata=labels)
        self.classes_ = classes
        return self

    def _with_class_weights(
        self, weights: Array | None, X: Array, y: Array, classes: Array, labels: Array
    ) -> Array | None:
        if self.class_weight is None:
            return weights
        with np.errstate(divide="ignore"):  # for a class whose samples all weigh nothing
            of_classes = compute_class_weight(self.class_weight, classes=classes, y=y, sample_weight=weights)
        return _as_weights(np.nan_to_num(of_classes)[labels] * (1 if weights is None else weights), X)

    def predict(self, X: Any) -> Array:
        """The likeliest label of each sample, or after a matrix of labels a row of 0 and 1."""
        scores = self._scores(X)
        return (scores > 0).astype(int) if self._is_multilabel else self.classes_[scores.argmax(1)]

    def predict_proba(self, X: Any) -> Array:
        """The probability of each of `classes_`, for each sample."""
        scores = self._scores(X)
        return elementwise("sigmoid", scores) if self._is_multilabel else softmax(scores, 1)

    def predict_log_proba(self, X: Any) -> Array:
        """Their logarithms."""
        scores = self._scores(X)
        return elementwise("log_sigmoid", scores) if self._is_multilabel else softmax(scores, 1, logarithm=True)

    def _scores(self, X: Any) -> Array:
        """What a softmax, or with a matrix of labels a sigmoid, turns into probabilities."""
        output = self._run(X)
        output = output.reshape(len(output), -1)
        if self._is_multilabel or not self._answers_yes_or_no:
            return output
        if len(self.classes_) == 2:
            return np.hstack([np.zeros_like(output), output])
        return elementwise("log_sigmoid", output)  # each class against the rest, scaled to add up to 1

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _trained_part(self, model: nn.Module) -> nn.Module:
        """The model without a final SoftMax or Sigmoid, since the loss has its own. A LogSoftMax does no harm."""
        if not isinstance(model, nn.Sequential) or not len(model):
            return model
        if type(model[-1]) is (nn.Sigmoid if self._answers_yes_or_no else nn.SoftMax):
            return model[:-1]
        last = self._trained_part(model[-1])
        return model if last is model[-1] else model[:-1].add(last)


class Regressor(RegressorMixin, _Network):
    """A network that estimates one target or several, by default with the squared error for its `criterion`.

    The options are those of :class:`Classifier`, with an output for each target. The default perceptron learns targets
    that are scaled to unit variance, which `loss_curve_` refers to; its last layer then takes the scale back. A
    `criterion` that you give sees the targets in their own units.
    It predicts in float64 if float32 is too coarse for the targets, as it is for timestamps, unless `dtype` is set.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train a new model."""
        X, y = self._validate(X, y, multi_output=True, y_numeric=True)
        targets, weights = np.asarray(y, np.float64).reshape(X.shape[0], -1), _as_weights(sample_weight, X)
        mean = np.average(targets, 0, weights)
        scale = np.sqrt(np.average((targets - mean) ** 2, 0, weights))
        criterion = self._given_criterion()
        if self.model is None and criterion is None:
            targets = (targets - mean) / np.where(scale > 0, scale, 1)
        elif self.model is None and criterion is not None:
            to_units = nn.Scale([len(mean)]).double()
            to_units.weight[...], to_units.bias[...] = scale, mean
            criterion = nn.ModuleCriterion(criterion, to_units)
        self._train(X, targets, weights, len(mean), criterion or nn.MSECriterion())
        rounding = np.finfo(np.float32).eps * abs(mean)
        if self.model_.type() == np.float32 and ((scale > 0) & (rounding > _TOLERABLE_ROUNDING * scale)).any():
            if self.model is None and self.dtype is None:
                self.model_.double()
            else:
                advice = "subtract their mean, or pass dtype=np.float64"
                warn(f"Regressor: float32 loses digits of targets that vary so little about their mean; {advice}")
        if self.model is not None:
            return self
        last = self.model_.modules[-1]
        last.weight[...], last.bias[...] = last.weight * scale[:, None], last.bias * scale + mean
        return self

    def predict(self, X: Any) -> Array:
        """A value for each sample, or with several targets a row."""
        output = self._run(X)
        return output[:, 0] if output.shape[1:] == (1,) else output

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


def _as_weights(sample_weight: Any, X: Array) -> Array | None:
    if sample_weight is None:
        return None
    weights = _check_sample_weight(sample_weight, X, dtype=np.float64, ensure_non_negative=True)
    if not weights.any():
        raise ValueError("expected at least one sample weight above zero")
    return weights


def _of_raw_scores(criterion: nn.Criterion) -> nn.Criterion:
    """The model gives raw scores, so a criterion of probabilities gets the layer that makes them."""
    if type(criterion) is nn.ClassNLLCriterion:
        return nn.ModuleCriterion(criterion, nn.LogSoftMax())
    return nn.ModuleCriterion(criterion, nn.Sigmoid()) if threshold_of(criterion) else criterion


def _options_of(part: Any) -> dict[str, Any]:
    """The arguments that would make an optimiser or a criterion again, with the values that its attributes have now."""
    if not isinstance(part, (optim.Optimizer, nn.Criterion)):
        return {}
    signature = inspect.signature(part.__init__)  # type: ignore[misc]
    args, kwargs = part._arguments
    arguments = signature.bind_partial(*args, **kwargs)
    arguments.apply_defaults()
    found = {}
    for name, value in arguments.arguments.items():
        if signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD:
            found.update(value)
        elif signature.parameters[name].kind is not inspect.Parameter.VAR_POSITIONAL:
            found[name] = vars(part).get(name, value)
    return found
