"""An array namespace that writes down what is done with it, as an ONNX graph.

Networks are written against the namespace of their input, so the forward pass that trains and
acts is also the one that is exported. The first axis of every symbol is the batch.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

OPSET, IR_VERSION = 17, 8
"""Old enough for the runtimes that controllers tend to have."""


class Graph:
    """It runs each operation on an example too, so NumPy works out shapes and types."""

    def __init__(self) -> None:
        self._nodes: list[Any] = []
        self._constants: dict[tuple[Any, ...], Any] = {}
        self._inputs: list[Any] = []

    def input(self, name: str, shape: tuple[int, ...], dtype: str = "float32") -> "Symbol":
        symbol = Symbol(self, name, np.zeros((1, *shape), dtype))
        self._inputs.append(symbol.described(name))
        return symbol

    def model(self, outputs: dict[str, "Symbol"], metadata: dict[str, str]) -> Any:
        for name, symbol in outputs.items():
            self._nodes.append(helper.make_node("Identity", [symbol.name], [name]))
        described = [symbol.described(name) for name, symbol in outputs.items()]
        constants = list(self._constants.values())
        graph = helper.make_graph(self._nodes, "policy", self._inputs, described, constants)
        opsets = [helper.make_opsetid("", OPSET)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
        model.producer_name = "sojourn"
        helper.set_model_props(model, metadata)
        return model

    def node(self, kind: str, inputs: Sequence[Any], example: Any, **attributes: Any) -> "Symbol":
        names = [each.name if isinstance(each, Symbol) else self._constant(each) for each in inputs]
        name = f"{kind}{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, names, [name], **attributes))
        return Symbol(self, name, example)

    def elementwise(self, kind: str, function: Any, *operands: Any) -> "Symbol":
        """Constants take the type of the last symbol, since ONNX promotes nothing."""
        dtype = [each for each in operands if isinstance(each, Symbol)][-1].example.dtype
        typed = [each if isinstance(each, Symbol) else np.asarray(each, dtype) for each in operands]
        with np.errstate(all="ignore"):
            return self.node(kind, typed, function(*(getattr(x, "example", x) for x in typed)))

    def _constant(self, value: Any) -> str:
        array = np.asarray(value)
        key = array.dtype.str, array.shape, array.tobytes()
        if key not in self._constants:
            self._constants[key] = numpy_helper.from_array(array, f"constant{len(self._constants)}")
        return self._constants[key].name

    def _reduce(self, kind: str, function: Any, x: "Symbol", axis: int, keep: bool) -> "Symbol":
        example = function(x.example, axis=axis, keepdims=keep)
        if kind == "ReduceSum":  # alone in taking its axes as an input, in this opset
            return self.node(kind, [x, [axis]], example, keepdims=keep)
        return self.node(kind, [x], example, axes=[axis], keepdims=keep)

    def sum(self, x: "Symbol", axis: int, keepdims: bool = False) -> "Symbol":
        return self._reduce("ReduceSum", np.sum, x, axis, keepdims)

    def mean(self, x: "Symbol", axis: int, keepdims: bool = False) -> "Symbol":
        return self._reduce("ReduceMean", np.mean, x, axis, keepdims)

    def max(self, x: "Symbol", axis: int, keepdims: bool = False) -> "Symbol":
        return self._reduce("ReduceMax", np.max, x, axis, keepdims)

    def min(self, x: "Symbol", axis: int, keepdims: bool = False) -> "Symbol":
        return self._reduce("ReduceMin", np.min, x, axis, keepdims)

    def take(self, x: "Symbol", places: np.ndarray, axis: int) -> "Symbol":
        example = x.example.take(places, axis)
        return self.node("Gather", [x, places.astype(np.int64)], example, axis=axis)

    def concatenate(self, parts: Sequence["Symbol"], axis: int) -> "Symbol":
        parts = [part for part in parts if part.example.size]
        example = np.concatenate([part.example for part in parts], axis)
        return self.node("Concat", parts, example, axis=axis) if len(parts) > 1 else parts[0]

    def moveaxis(self, x: "Symbol", source: int, destination: int) -> "Symbol":
        order = list(range(x.ndim))
        order.insert(destination % x.ndim, order.pop(source))
        return self.node("Transpose", [x], x.example.transpose(order), perm=order)

    def sigmoid(self, x: "Symbol") -> "Symbol":
        return self.node("Sigmoid", [x], x.example)

    def __getattr__(self, name: str) -> Any:
        kind = _FUNCTIONS[name]
        return lambda *operands: self.elementwise(kind, getattr(np, name), *operands)


_FUNCTIONS = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "power": "Pow",
    "matmul": "MatMul",
    "equal": "Equal",
    "less": "Less",
    "where": "Where",
    "maximum": "Max",
    "minimum": "Min",
    "tanh": "Tanh",
    "exp": "Exp",
    "abs": "Abs",
    "arcsinh": "Asinh",
}


def _operator(function: str, *, reflected: bool = False) -> Any:
    def apply(symbol: "Symbol", other: Any) -> "Symbol":
        return getattr(symbol.graph, function)(*((other, symbol) if reflected else (symbol, other)))

    return apply


class Symbol:
    """A value in the graph. Integers are 64 bits wide."""

    __array_ufunc__ = None  # NumPy's arrays then leave arithmetic with a symbol to the symbol
    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("multiply")
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", reflected=True)
    __truediv__, __pow__ = _operator("divide"), _operator("power")
    __matmul__, __eq__ = _operator("matmul"), _operator("equal")
    __lt__ = _operator("less")

    def __init__(self, graph: Graph, name: str, example: np.ndarray) -> None:
        self.graph, self.name, self.example = graph, name, example
        self.shape, self.ndim = example.shape, example.ndim

    def __array_namespace__(self) -> Graph:
        return self.graph

    def described(self, name: str) -> Any:
        kind = helper.np_dtype_to_tensor_dtype(self.example.dtype)
        return helper.make_tensor_value_info(name, kind, ["batch", *self.shape[1:]])

    def astype(self, dtype: Any) -> "Symbol":
        wanted = np.dtype(dtype if np.dtype(dtype).kind == "f" else np.int64)
        if wanted == self.example.dtype:
            return self
        kind = helper.np_dtype_to_tensor_dtype(wanted)
        return self.graph.node("Cast", [self], self.example.astype(wanted), to=kind)

    def argmax(self, axis: int) -> "Symbol":
        return self.graph.node("ArgMax", [self], self.example.argmax(axis), axis=axis, keepdims=0)

    def reshape(self, shape: tuple[int, ...]) -> "Symbol":
        example = self.example.reshape(shape)
        if example.shape == self.shape:
            return self
        return self.graph.node("Reshape", [self, [0, *example.shape[1:]]], example)

    def __getitem__(self, index: tuple[Any, ...]) -> "Symbol":
        """`[..., ` then slices and new axes."""
        example, spans = self.example[index], [each for each in index[1:] if each is not None]
        axes = range(self.ndim - len(spans), self.ndim)
        bounds = [span.indices(self.shape[axis]) for span, axis in zip(spans, axes, strict=True)]
        if example.size == self.example.size:
            return self.reshape(example.shape)
        starts, stops, steps = map(list, zip(*bounds, strict=True))
        sliced = self.example[(..., *spans)]
        node = self.graph.node("Slice", [self, starts, stops, list(axes), steps], sliced)
        return node.reshape(example.shape)
