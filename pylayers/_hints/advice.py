"""What to write instead. Each function returns the end of an error's message, which is empty if there is no advice."""

import difflib
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from .._names import is_built_in


def _table(rows: dict[str, str]) -> dict[str, str]:
    """A row's key lists several names."""
    return {name: advice for names, advice in rows.items() for name in names.split()}


_LAYERS = {
    "Dense LazyLinear": "nn.Linear(inputs, outputs)",
    "Conv1d Conv1D": "nn.TemporalConvolution, on (batch, frames, features)",
    "Conv2d Conv2D": "nn.SpatialConvolution(inputs, outputs, kW, kH, dW, dH, padW, padH)",
    "Conv3d Conv3D": "nn.VolumetricConvolution",
    "ConvTranspose1d Conv1DTranspose": "nn.TemporalFullConvolution",
    "ConvTranspose2d Conv2DTranspose": "nn.SpatialFullConvolution",
    "ConvTranspose3d Conv3DTranspose": "nn.VolumetricFullConvolution",
    "DepthwiseConv2D": "nn.SpatialConvolution with nGroup equal to its planes",
    "SeparableConv2D": "nn.SpatialSeparableConvolution",
    "MaxPool1d MaxPool1D MaxPooling1D": "nn.TemporalMaxPooling",
    "MaxPool2d MaxPool2D MaxPooling2D": "nn.SpatialMaxPooling(kW, kH, dW, dH)",
    "MaxPool3d MaxPool3D MaxPooling3D": "nn.VolumetricMaxPooling",
    "MaxUnpool2d": "nn.SpatialMaxUnpooling",
    "AvgPool2d AvgPool2D AveragePooling2D": "nn.SpatialAveragePooling(kW, kH, dW, dH), whose steps default to 1",
    "AvgPool3d AvgPool3D AveragePooling3D": "nn.VolumetricAveragePooling",
    "AdaptiveAvgPool2d": "nn.SpatialAdaptiveAveragePooling(W, H)",
    "AdaptiveMaxPool2d": "nn.SpatialAdaptiveMaxPooling(W, H)",
    "GlobalAveragePooling2D": "nn.SpatialAdaptiveAveragePooling(1, 1) and then nn.Flatten()",
    "GlobalMaxPooling2D": "nn.SpatialAdaptiveMaxPooling(1, 1) and then nn.Flatten()",
    "GlobalAveragePooling1D": "nn.Mean(axis=1)",
    "GlobalMaxPooling1D": "nn.Max(axis=1)",
    "BatchNorm1d": "nn.BatchNormalization, or for sequences nn.TemporalBatchNormalization",
    "BatchNorm2d": "nn.SpatialBatchNormalization",
    "BatchNorm3d": "nn.VolumetricBatchNormalization",
    "LayerNorm": "nn.LayerNormalization(n, eps=n * eps)",
    "InstanceNorm1d InstanceNorm2d InstanceNorm3d GroupNormalization": "nn.GroupNorm",
    "LocalResponseNorm": "nn.SpatialCrossMapLRN",
    "Dropout2d": "nn.SpatialDropout",
    "Dropout3d": "nn.VolumetricDropout",
    "Embedding": "nn.LookupTable(count, size, zeroBased=True)",
    "RNN SimpleRNN RNNCell": "nn.Recurrent().add(nn.RnnCell(inputs, hidden))",
    "LSTMCell": "nn.LSTM, inside nn.Recurrent",
    "GRUCell": "nn.GRU, inside nn.Recurrent",
    "Bidirectional": "nn.BiRecurrent",
    "MultiheadAttention MultiHeadAttention": "nn.Attention",
    "TransformerEncoder": "an nn.Sequential of nn.TransformerEncoderLayer",
    "Swish": "nn.SiLU",
    "GLU": "nn.GatedLinearUnit",
    "Activation": "the layer itself, such as nn.ReLU()",
    "Unflatten": "nn.View",
    "Permute": "nn.Transpose",
    "Concatenate": "nn.JoinTable",
    "Multiply": "nn.CMulTable",
    "Upsample": "nn.UpSampling",
    "ZeroPad2d ZeroPadding2D": "nn.SpatialZeroPadding",
    "ReflectionPad2d": "nn.SpatialReflectionPadding",
    "ReplicationPad2d": "nn.SpatialReplicationPadding",
    "CosineSimilarity": "nn.CosineDistance",
    "Model": "nn.Graph(inputs, outputs)",
    "Layer Lambda": "a subclass of nn.Module",
    "ModuleList ModuleDict": "a plain list or dict, whose layers are children of the module that holds it",
    "Parameter": "a NumPy array in an attribute that the class lists in parameterNames",
    "functional": "pylayers.ops",
    "CrossEntropyLoss SparseCategoricalCrossentropy": "nn.CrossEntropyCriterion(zeroBased=True)",
    "NLLLoss": "nn.ClassNLLCriterion(zeroBased=True)",
    "L1Loss MeanAbsoluteError": "nn.AbsCriterion",
    "MeanSquaredError": "nn.MSECriterion",
    "BinaryCrossentropy": "nn.BCECriterion",
    "KLDivLoss": "nn.DistKLDivCriterion",
}
_OPTIMIZERS = {
    "lr_scheduler schedules": "pylayers.fit(..., schedule=), with a schedule such as optim.CosineDecay",
    "StepLR MultiStepLR": "optim.StepDecay",
    "ExponentialLR": "optim.ExponentialDecay",
    "PolynomialLR": "optim.PolynomialDecay",
    "CosineAnnealingLR": "optim.CosineDecay",
    "LinearLR": "optim.LinearWarmup",
    "ReduceLROnPlateau": "optim.ReduceOnPlateau",
    "clip_grad_norm_": "optim.clip_by_norm",
    "clip_grad_value_": "optim.clip_by_value",
}
_TOP_LEVEL = {
    "tensor Tensor from_numpy": "NumPy arrays",
    "no_grad inference_mode": "forward alone, since nothing is recorded for gradients",
    "layers losses models": "pylayers.nn",
    "optimizers": "pylayers.optim",
    "load_model": "pylayers.load",
    "evaluate": "pylayers.score",
    "compile InferenceSession": "pylayers.Predictor(model)",
    "quantize quantize_dynamic": "model.quantize()",
}
_DATA = {
    "Dataset TensorDataset DataLoader": "pylayers.fit(model, criterion, x, y), or its batches= for any iterable",
    "Compose": "a list, as in pylayers.fit(..., transform=[data.RandomCrop(padding=4), data.RandomFlip()])",
    "RandomHorizontalFlip": "data.RandomFlip()",
    "RandomVerticalFlip": "data.RandomFlip(vertical=True)",
    "image_dataset_from_directory": "data.ImageFolder",
    "Normalize ToTensor Resize CenterCrop Rescaling": "NumPy, or the size, mean and std of data.ImageFolder",
}
NAMES = {
    "pylayers": _table(_TOP_LEVEL),
    "pylayers.nn": _table(_LAYERS),
    "pylayers.optim": _table(_OPTIMIZERS),
    "pylayers.data": _table(_DATA),
}

_OF_MODULES = {
    "eval": "evaluate(), and training() to switch back",
    "zero_grad": "zeroGradParameters()",
    "to cpu cuda device": "float() or double() to change the type; a model always runs on the CPU",
    "requires_grad_ trainable": "freeze() and unFreeze()",
    "named_parameters named_buffers buffers get_weights": "state_dict()",
    "set_weights load_weights": "load_state_dict(state), or pylayers.load(path)",
    "children named_children layers": "the list `modules`",
    "named_modules": "listModules()",
    "get_layer": "model[name], for a name that setName gave",
    "append add_module": "a container's add(module)",
    "register_parameter register_buffer add_weight": "an attribute that parameterNames or bufferNames lists",
    "register_forward_hook": "the layer's `output` after forward",
    "register_full_backward_hook": "the layer's `gradInput` after backward, with keepGradInput = True",
    "reset_parameters": "reset()",
    "count_params": "summary(input_shape)",
    "compile fit": "pylayers.fit(model, criterion, x, y, method=optim.Adam())",
    "predict": "pylayers.predict(model, x)",
    "save save_weights": "pylayers.save(model, path)",
}
_OF_OPTIMIZERS = {
    "zero_grad": "the model's zeroGradParameters()",
    "param_groups lr learning_rate": "learningRate",
    "apply_gradients": "step(*model.getParameters())",
    "state_dict load_state_dict": "pylayers.save(optimizer, path) and pylayers.load(path)",
}
_OF_HISTORIES = {"history": "the history itself, which is a dict"}
_OF_PREDICTORS = {
    "run forward predict": "a call, as in predictor(input), with a dict for inputs that have names",
    "get_inputs get_outputs": "input_names and output_names",
    "quantize": "pylayers.Predictor(model.quantize()), with a model from pylayers.load",
}
METHODS = {
    "Module": _table(_OF_MODULES),
    "Optimizer": _table(_OF_OPTIMIZERS),
    "History": _OF_HISTORIES,
    "Predictor": _table(_OF_PREDICTORS),
}

# For each keyword, ours that may mean the same; "+" joins those that do so together. The first that the callee takes
# is advised.
_KEYWORDS = _table(
    {
        "lr": "learningRate eta0",
        "betas": "beta1+beta2",
        "eps": "epsilon",
        "epsilon": "eps",
        "dim": "axis",
        "in_features": "inputDimension",
        "out_features units": "outputDimension outputSize hiddenSize",
        "in_channels": "nInputPlane inputFrameSize nInputChannel",
        "out_channels filters": "nOutputPlane outputFrameSize nOutputChannel",
        "kernel_size pool_size": "kT+kW+kH kW+kH kW",
        "stride strides": "dT+dW+dH dW+dH dW",
        "padding": "padT+padW+padH padW+padH padW pad side",
        "dilation dilation_rate": "dilationT+dilationW+dilationH dilationW+dilationH dilationW",
        "output_padding": "adjT+adjW+adjH adjW+adjH adjW",
        "groups num_groups": "nGroup nGroups",
        "bias use_bias": "withBias hasBias bias",
        "num_features normalized_shape num_channels": "nOutput nChannels",
        "num_embeddings input_dim": "nIndex",
        "embedding_dim output_dim": "nOutput",
        "padding_idx": "paddingValue",
        "d_model embed_dim": "hiddenSize",
        "nhead": "numHeads",
        "dim_feedforward": "filterSize",
        "negative_slope": "negval",
        "rate": "p",
        "scale_factor": "scale",
        "weight": "weights",
        "optimizer": "method",
        "loss loss_fn": "criterion",
        "validation_data val_data validation_split": "validation",
        "num_epochs max_epochs n_epochs": "epochs",
        "verbose": "progress",
        "scheduler lr_scheduler": "schedule",
        "clipnorm max_grad_norm gradient_clip_val": "clip_norm",
        "accumulate_grad_batches gradient_accumulation_steps": "accumulate",
        "ema_decay ema_momentum use_ema": "ema",
        "augment augmentation": "transform",
        "early_stopping": "patience",
        "total_steps total_iters T_max decay_steps": "steps",
        "pct_start": "warmup",
        "num_classes class_names": "classes",
        "num_workers": "workers",
        "image_size target_size": "size",
        "maxlen max_length": "length",
        "padding_side truncating": "side",
        "padding_value fill": "value",
        "random_state": "seed",
        "X": "x",
    }
)
# Where none of our keywords means the same.
_INSTEAD_OF_KEYWORDS = _table(
    {
        "lr learning_rate learningRate": "an optimiser's learningRate, as in method=optim.Adam(learningRate=1e-3)",
        "weight_decay": "an optimiser's weightDecay, as in method=optim.AdamW(weightDecay=0.01)",
        "params": "no parameters here, and step(*model.getParameters()) later",
        "max_lr": "the optimiser's learningRate, which a schedule multiplies",
        "optimizer": "the method= of pylayers.fit, which applies the schedule to it",
        "initial_epoch resume ckpt_path": "the checkpoint= of pylayers.fit, which resumes if the file exists",
        "transform": "the transform= of pylayers.fit",
        "class_weight": "the criterion's `weights`",
        "reduction": 'sizeAverage=True for "mean" and sizeAverage=False for "sum"',
        "activation": "the activation as the next layer",
        "bias use_bias": "noBias()",
        "ceil_mode": "ceil()",
        "name": "setName(name)",
        "dtype device": "float() or double()",
        "batch_first": "nothing: sequences are always batch first",
        "num_layers": "one nn.Recurrent for each layer",
        "bidirectional": "nn.BiRecurrent",
        "input_shape": "the size of the input as the first argument",
    }
)


def _folded(name: str) -> str:
    """Spellings that differ only in case and underscores are the same: weight_decay and weightDecay."""
    return name.replace("_", "").lower()


def _respelt(name: str, known: Iterable[str]) -> str | None:
    return {_folded(ours): ours for ours in known}.get(_folded(name))


def for_name(module: str, name: str, known: Iterable[str]) -> str:
    if name in NAMES[module]:
        return f"; use {NAMES[module][name]}"
    known = list(known)
    ours = _respelt(re.sub("Loss$", "Criterion", name.removesuffix("LR")), known)
    similar = [ours] if ours else difflib.get_close_matches(name, known, 1, cutoff=0.75)
    return f"; use {module.rpartition('.')[2]}.{similar[0]}" if similar else ""


def for_method(kind: str, name: str) -> str:
    return f"; use {METHODS[kind][name]}"


def for_keyword(keyword: str, known: list[str]) -> str:
    for names in (choice.split("+") for choice in _KEYWORDS.get(keyword, "").split()):
        if set(names) <= set(known):
            return f"; use {' and '.join(f'{name}=' for name in names)}"
    if ours := _respelt(keyword, known):
        return f"; use {ours}="
    if keyword in _INSTEAD_OF_KEYWORDS:
        return f"; use {_INSTEAD_OF_KEYWORDS[keyword]}"
    if similar := difflib.get_close_matches(keyword, known, 1, cutoff=0.75):
        return f"; use {similar[0]}="
    return f"; it takes {', '.join(known) or 'no keywords'}"


def for_subclass(item: Any) -> str:
    own = {name for cls in type(item).__mro__ if not is_built_in(cls) for name in vars(cls)}
    written = next((name for name in ("forward", "call", "updateOutput") if name in own), None)
    if written is None or {"updateOutput", "updateGradInput"} <= own:
        return ""
    steps = "define updateGradInput" if "updateOutput" in own else f"rename {written} to updateOutput"
    if "updateOutput" not in own and "updateGradInput" not in own:
        steps += " and define updateGradInput"
    if hasattr(item, "accGradParameters"):
        steps += " (and accGradParameters, if it has parameters), or wire its layers with nn.Sequential or nn.Graph"
    return f"; {type(item).__name__} defines {written}, but there is no autograd: {steps}"


def for_parameters(module: Any) -> str:
    taken = {*module._tracked_names, "output"}
    unlisted = [
        name
        for name, value in vars(module).items()
        if isinstance(value, np.ndarray) and value.dtype.kind == "f" and name not in taken
        if not name.startswith(("_", "grad"))
    ]
    if not unlisted:
        return ""
    listed = [name for name in module.parameterNames if getattr(module, name, None) is not None]
    gradient = f"grad{unlisted[0][0].upper()}{unlisted[0][1:]}"
    return (
        f"; only the attributes in parameterNames get a gradient, so for parameters write"
        f" parameterNames = {(*listed, *unlisted)} in {type(module).__name__}, and add to {gradient}"
    )
