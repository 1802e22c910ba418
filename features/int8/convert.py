"""Exporting an extractor's forward pass to ONNX, and quantising its weights to int8."""

import logging
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

Forward = Callable[..., Sequence[Tensor]]

WORDS = "words"  # The input that holds the token embeddings.
MASK = "attention_mask"
EXAMPLE_LENGTH = 3  # The exporter would take a length of 0 or 1 for a constant.


def word_table(model: Any) -> nn.Embedding | None:
    """The token embedding table, which stays in torch: it is large, and int8 does not help it."""
    try:
        table = model.get_input_embeddings()
    except NotImplementedError:  # As for a dual encoder, which has two kinds of input.
        return None
    return table if isinstance(table, nn.Embedding) else None


def convert(model: nn.Module, forward: Forward, meme: Mapping[str, Tensor]) -> bytes:
    """Return the int8 ONNX model, traced on `meme`, whose inputs each have shape (1, ...).

    If they include an attention mask, the sequence length is dynamic.
    """
    from onnxruntime.quantization import QuantType, quantize_dynamic

    shapes = None
    if MASK in meme:
        meme = {name: torch.cat([x[:, :1]] * EXAMPLE_LENGTH, 1) for name, x in meme.items()}
        shapes = {"inputs": tuple({1: torch.export.Dim.AUTO} for _ in meme)}
    with _quietly(), tempfile.TemporaryDirectory() as folder:
        wrapper = _ExportWrapper(model, forward, list(meme)).eval()
        program = torch.onnx.export(
            wrapper,
            tuple(meme.values()),
            input_names=list(meme),
            dynamic_shapes=shapes,
            opset_version=20,
            dynamo=True,
            verbose=False,
        )
        assert program is not None
        graph, path = program.model_proto, Path(folder, "int8.onnx")
        # The quantiser transposes weights, but not their shapes here.
        del graph.graph.value_info[:]
        quantize_dynamic(
            graph,
            path,
            op_types_to_quantize=["MatMul"],
            nodes_to_exclude=_narrowing_layers(graph),
            per_channel=True,
            reduce_range=True,  # Without VNNI, sums of full-range products overflow.
            weight_type=QuantType.QInt8,
        )
        return path.read_bytes()


class _ExportWrapper(nn.Module):
    """Wraps a forward function as a module that takes the token embeddings as an input."""

    def __init__(self, model: nn.Module, forward: Forward, names: Sequence[str]) -> None:
        super().__init__()
        self.model, self._forward, self._names = model, forward, names

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        named = dict(zip(self._names, inputs, strict=True))
        words, table = named.pop(WORDS, None), word_table(self.model)
        if table is None:
            return tuple(self._forward(**named))
        with table.register_forward_hook(lambda *_: words):
            return tuple(self._forward(**named))


def _narrowing_layers(model: Any) -> list[str]:
    """Each block's second MLP layer, whose outlier activations would round all others to 0."""
    shapes = {weight.name: weight.dims for weight in model.graph.initializer}
    products = (node for node in model.graph.node if node.op_type in ("MatMul", "Gemm"))
    return [
        node.name
        for node in products
        if node.op_type == "Gemm"
        or (len(dims := shapes.get(node.input[1], ())) == 2 and dims[0] > dims[1])
    ]


@contextmanager
def _quietly() -> Iterator[None]:
    """Silence the exporter's and the quantiser's warnings, which users cannot act on."""
    was = logging.root.manager.disable
    handlers = logging.root.handlers[:]
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(was)
        logging.root.handlers[:] = handlers  # The quantiser adds one, which would repeat ours.
