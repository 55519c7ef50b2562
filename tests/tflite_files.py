"""Writes `.tflite` files with LiteRT's schema, since the converter needs all of TensorFlow.

They stand in for the converter's own, which benchmarks/exporters.py imports.
"""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

RELU, SAME, VALID = 1, 0, 1


class Writer:
    """Adds tensors and operations in order. With `whole`, tensors are of 8 bits and have scales."""

    def __init__(self, whole):
        self.whole, self.graph = whole, schema.SubGraphT(tensors=[], operators=[])
        self.model = schema.ModelT(3, [], [self.graph], buffers=[schema.BufferT()])

    def tensor(self, shape, scale, zero=0, stored=None, kind="INT8"):
        name = f"tensor {len(self.graph.tensors)}"
        tensor = schema.TensorT(list(shape), schema.TensorType.FLOAT32, name=name)
        if self.whole:
            scales = np.ravel(scale).tolist()
            tensor.type = getattr(schema.TensorType, kind)
            tensor.quantization = schema.QuantizationParametersT(
                scale=scales, zeroPoint=[zero] * len(scales)
            )
        if stored is not None:
            tensor.buffer = len(self.model.buffers)
            self.model.buffers.append(schema.BufferT(np.frombuffer(stored.tobytes(), np.uint8)))
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def constant(self, values, scales, kind="INT8"):
        codes = (values.T / scales).T.round().astype(kind.lower())
        stored = codes if self.whole else values.astype(np.float32)
        return self.tensor(values.shape, scales, 0, stored, kind)

    def weighted(self, weights, biases, input_scale):
        """A layer's weights and biases, with a scale for each of its outputs."""
        scales = np.abs(weights).reshape(len(weights), -1).max(1) / 127
        return self.constant(weights, scales), self.constant(biases, scales * input_scale, "INT32")

    def operation(self, name, inputs, output, options=None):
        code = getattr(schema.BuiltinOperator, name)
        operator = schema.OperatorT(len(self.model.operatorCodes), list(inputs), [output])
        if options:
            operator.builtinOptionsType = getattr(
                schema.BuiltinOptions, type(options).__name__[:-1]
            )
            operator.builtinOptions = options
        self.model.operatorCodes.append(schema.OperatorCodeT(min(code, 127), builtinCode=code))
        self.graph.operators.append(operator)
        return output

    def content(self, first, last):
        self.graph.inputs, self.graph.outputs = [first], [last]
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())


def convolution(whole, activation="TANH"):
    """Three scores from a window of eight samples of three readings within 5."""
    rng, file = np.random.default_rng(1), Writer(whole)
    first = file.tensor((1, 1, 8, 3), 10 / 255, -1)
    filters = file.weighted(rng.normal(0, 0.1, (4, 1, 2, 3)), rng.normal(0, 0.1, 4), 10 / 255)
    options = schema.Conv2DOptionsT(SAME, 1, 1, RELU)
    x = file.operation("CONV_2D", [first, *filters], file.tensor((1, 1, 8, 4), 0.01, -128), options)
    options = schema.Pool2DOptionsT(VALID, 2, 1, 2, 1)
    x = file.operation("MAX_POOL_2D", [x], file.tensor((1, 1, 4, 4), 0.01, -128), options)
    x = file.operation(activation, [x], file.tensor((1, 1, 4, 4), 1 / 128))
    weights = rng.normal(0, 1, (3, 16))
    dense = file.weighted(weights, -0.45 * weights.sum(1), 1 / 128)
    options = schema.FullyConnectedOptionsT()
    x = file.operation("FULLY_CONNECTED", [x, *dense], file.tensor((1, 3), 0.05, 3), options)
    x = file.operation(
        "SOFTMAX", [x], file.tensor((1, 3), 1 / 256, -128), schema.SoftmaxOptionsT(1)
    )
    return file.content(first, x)


def with_counter(content, is_read):
    """A model of floats with a variable that its result may read. Keras leaves one for dropout."""
    writer = Writer(False)
    writer.model = schema.ModelT.InitFromPackedBuf(content, 0)
    writer.graph = graph = writer.model.subgraphs[0]
    (first,), (last,) = graph.inputs, graph.outputs
    one, handle = writer.constant(np.ones(1), 1), writer.tensor([], 1)
    graph.tensors[handle].type = schema.TensorType.RESOURCE
    writer.operation("VAR_HANDLE", [], handle, schema.VarHandleOptionsT("", "seed"))
    writer.operation("ASSIGN_VARIABLE", [handle, one], 0)
    graph.operators[-1].outputs = []
    count = writer.operation("READ_VARIABLE", [handle], writer.tensor([1], 1))
    total = writer.tensor(graph.tensors[last].shape, 1)
    writer.operation("ADD", [last, count], total, schema.AddOptionsT())
    return writer.content(first, total if is_read else last)
