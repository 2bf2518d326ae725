"""Builds small seeded ONNX models, and compares what Planish makes of them with ONNX Runtime."""

import itertools

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

# Of the largest expected value. Reordered f32 sums and Winograd stay several times below it.
TOLERANCE = 3e-5


def f32(values):
    return np.asarray(values, np.float32)


class Net:
    """An ONNX graph and the inputs to run it on. `sizes` gives a value to each named, free dimension."""

    def __init__(self, opset=20, seed=0, prefix="", **sizes):
        self.prefix = prefix
        self.bodies = itertools.count()
        self.opset = opset
        self.rng = np.random.default_rng(seed)
        self.sizes = sizes
        self.graph = onnx.GraphProto(name="test")
        self.feeds = {}

    def random(self, *shape, scale=1.0):
        return f32(self.rng.standard_normal(shape) * scale)

    def input(self, *shape, values=None, name=None):
        """An input of the given shape and random values, or of the given values."""
        if values is None:
            values = self.random(*(self.sizes.get(size, size) for size in shape))
        name = name or f"x{len(self.feeds)}"
        self.feeds[name] = values
        element = helper.np_dtype_to_tensor_dtype(values.dtype)
        self.graph.input.append(helper.make_tensor_value_info(name, element, shape or values.shape))
        return name

    def op(self, op_type, *operands, results=1, name=None, outputs=None, **attributes):
        """Adds a node. An operand is a value's name, None for an omitted one, or data for a new initializer."""
        number = len(self.graph.node)
        outputs = outputs or [f"{self.prefix}y{number}_{i}" for i in range(results)]
        inputs = [self._operand(operand) for operand in operands]
        self.graph.node.append(
            helper.make_node(op_type, inputs, outputs, name or f"{self.prefix}node{number}", **attributes)
        )
        return outputs[0] if len(outputs) == 1 else outputs

    def conv(self, x, channels, filters, kernel, bias=True, **attributes):
        shape = (channels // attributes.get("group", 1), *kernel)
        weights = [self.random(filters, *shape, scale=np.prod(shape) ** -0.5)] + [self.random(filters)] * bias
        return self.op("Conv", x, *weights, **attributes)

    def batch_norm(self, x, channels, **attributes):
        scale, shift, mean, deviation = (self.random(channels) for _ in range(4))
        return self.op("BatchNormalization", x, scale, shift, mean, deviation**2 + f32(0.1), **attributes)

    def microsoft(self, op_type, *operands, **attributes):
        return self.op(op_type, *operands, domain="com.microsoft", **attributes)

    def body(self, **inputs):
        """A net for a subgraph, with these (element type, shape) inputs. Its names differ from this one's."""
        inner = Net(self.opset, prefix=f"{self.prefix}g{next(self.bodies)}_")
        inner.graph.input.extend(helper.make_tensor_value_info(name, *kind) for name, kind in inputs.items())
        return inner

    def returning(self, *outputs):
        """The subgraph."""
        self.graph.output.extend(helper.make_empty_tensor_value_info(name) for name in outputs)
        return self.graph

    def model(self, *outputs):
        """The model, with the types that ONNX infers for its outputs."""
        opsets = [helper.make_opsetid("", self.opset)]
        model = helper.make_model(self.graph, opset_imports=opsets)
        model.ir_version = max(4, helper.find_min_ir_version_for(opsets))
        domains = sorted({node.domain for node in self.graph.node} - {""})
        model.opset_import.extend(helper.make_opsetid(domain, 1) for domain in domains)
        model.graph.output.extend(helper.make_empty_tensor_value_info(name) for name in outputs)
        inferred = onnx.shape_inference.infer_shapes(model, data_prop=True)
        del model.graph.output[:]
        model.graph.output.extend(inferred.graph.output)
        return model

    def save(self, path, *outputs):
        onnx.save(self.model(*outputs), path)
        return path

    def _operand(self, operand):
        if operand is None or isinstance(operand, str):
            return operand or ""
        name = f"{self.prefix}w{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(operand), name))
        return name


def run_onnxruntime(path, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, feeds), strict=True))


def run_planish(planish, model, feeds, *options):
    np.savez(planish.folder / "inputs.npz", **feeds)
    planish("run", model, "--inputs", "inputs.npz", "-o", "outputs.npz", *options)
    return load_npz(planish.folder / "outputs.npz")


def load_npz(path):
    with np.load(path) as archive:
        return dict(archive)


def assert_close(actual, expected, tolerance=TOLERANCE):
    """Names, types and shapes are equal; so are integers, NaNs and infinities; other floats are close."""
    assert actual.keys() == expected.keys()
    for name, wanted in expected.items():
        if wanted.dtype.kind == "f":
            largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
            np.testing.assert_allclose(actual[name], wanted, 0, tolerance * largest, err_msg=name, strict=True)
        else:
            np.testing.assert_array_equal(actual[name], wanted, err_msg=name, strict=True)
