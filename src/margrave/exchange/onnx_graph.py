"""A model as an ONNX graph, which computes what `predict`, `scores` and `probabilities` do."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from margrave import __version__
from margrave.errors import ModelError
from margrave.prediction import tie_breaks

if TYPE_CHECKING:
    from margrave.model import Model

# Old enough for runtimes from 2020 on.
_OPSET, _ML_OPSET, _IR_VERSION = 13, 2, 7
_MOST_BYTES = 2**31 - 2**24  # a protocol buffer's limit, less room for all but the features


class _Graph:
    """Calling it adds a node, and gives the name of the result. Arrays become constants."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.inputs: list[Any] = []
        self.outputs: list[Any] = []

    def __call__(self, operator: str, *operands: Any, name: str = "", **attributes: Any) -> str:
        names = [x if isinstance(x, str) else self._constant(x) for x in operands]
        name = name or f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [name], **attributes))
        return name

    def input(self, name: str, kind: int, columns: int | str) -> str:
        self.inputs.append(helper.make_tensor_value_info(name, kind, ["rows", columns]))
        return name

    def output(self, name: str, value: str, kind: int, *columns: int) -> None:
        self("Identity", value, name=name)
        self.outputs.append(helper.make_tensor_value_info(name, kind, ["rows", *columns]))

    def _constant(self, value: Any) -> str:
        name = f"constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name


def serialized(model: Model, sparse: bool) -> bytes:
    """The bytes of the ONNX file. It takes dense rows, or if `sparse` their ids and values."""
    if model.weights.nbytes + 16 * len(model.ids) > _MOST_BYTES:
        raise ModelError(f"an ONNX file holds 2 GB, too little for {model.weights.size:,} weights")
    graph = _Graph()
    product = (_sparse_product if sparse else _dense_product)(graph, model)
    scores = graph("Add", product, model.bias + tie_breaks(model))
    if not model.classes:
        graph.output("scores", graph("Squeeze", scores, [1]), TensorProto.FLOAT)
    else:
        _classify(graph, model, scores)
    parts = graph.nodes, "margrave", graph.inputs, graph.outputs, graph.constants
    opsets = [("", _OPSET), ("ai.onnx.ml", _ML_OPSET)][: 1 + sparse]
    file = helper.make_model(
        helper.make_graph(*parts),
        opset_imports=[helper.make_opsetid(*opset) for opset in opsets],
        ir_version=_IR_VERSION,
        producer_name="margrave",
        producer_version=__version__,
    )
    about = {"task": model.task, "classes": model.classes.names, "columns": model.columns}
    helper.set_model_props(file, {key: json.dumps(value) for key, value in about.items() if value})
    return bytes(file.SerializeToString())


def _dense_product(graph: _Graph, model: Model) -> str:
    rows = graph.input("X", TensorProto.FLOAT, model.width)
    if model.width <= 2 * len(model.ids) + 1:  # some zeros cost less than picking the columns
        return graph("MatMul", rows, model.coefficients().T)
    used = graph("Gather", rows, model.ids.astype(np.int64), axis=1)
    return graph("MatMul", used, model.weights)


def _sparse_product(graph: _Graph, model: Model) -> str:
    """Unknown ids, such as -1 for padding, get a first row of zeros."""
    places = graph(
        "LabelEncoder",
        graph.input("ids", TensorProto.INT64, "entries"),
        domain="ai.onnx.ml",
        keys_int64s=[-1, *model.ids.tolist()],
        values_int64s=range(len(model.ids) + 1),
        default_int64=0,
    )
    values = graph("Unsqueeze", graph.input("values", TensorProto.FLOAT, "entries"), [1])
    weights = graph("Gather", np.pad(model.weights, ((1, 0), (0, 0))), places)
    return graph("Squeeze", graph("MatMul", values, weights), [1])


def _classify(graph: _Graph, model: Model, scores: str) -> None:
    count = len(model.classes)
    if model.task == "multilabel":
        graph.output("label", graph("Greater", scores, np.float32(0)), TensorProto.BOOL, count)
    else:
        if model.lanes == 1:
            scores = graph("Concat", graph("Neg", scores), scores, axis=1)
        labels, best = _label_table(model), graph("ArgMax", scores, axis=1, keepdims=0)
        kind = helper.np_dtype_to_tensor_dtype(labels.dtype)
        graph.output("label", graph("Gather", labels, best), kind)
    graph.output("scores", scores, TensorProto.FLOAT, count)
    if model.predictor.has_probabilities:
        graph.output(
            "probabilities", _probabilities(graph, model, scores), TensorProto.FLOAT, count
        )


def _label_table(model: Model) -> np.ndarray:
    """The classes as Python gets them, or as text where no tensor holds their numbers."""
    values = model.classes.values
    if values.dtype.kind in "biuf":
        return values
    return np.array(model.classes.names, dtype=object)


def _probabilities(graph: _Graph, model: Model, scores: str) -> str:
    if model.options.get("calibrate") and model.calibration:
        return _calibrated(graph, model.calibration, scores)
    if model.options.get("loss") == "softmax":
        return graph("Softmax", scores, axis=1)
    if model.task == "multilabel":
        return graph("Exp", _log_sigmoids(graph, scores))
    return graph("Softmax", _log_sigmoids(graph, scores), axis=1)


def _log_sigmoids(graph: _Graph, scores: str) -> str:
    """Their softmax is the sigmoids scaled to sum to one, and cannot underflow."""
    return graph("Neg", graph("Softplus", graph("Neg", scores)))


def _calibrated(graph: _Graph, calibration: Any, scores: str) -> str:
    """The mixture that `margrave.calibration` describes."""
    slopes, offsets, share = (np.array(part, np.float32) for part in calibration)
    joint, own = (graph("Add", graph("Mul", scores, slopes[i]), offsets[i]) for i in (0, 1))
    first = graph("Mul", graph("Softmax", joint, axis=1), np.float32(1 - share))
    second = graph("Mul", graph("Softmax", _log_sigmoids(graph, own), axis=1), share)
    return graph("Add", first, second)
