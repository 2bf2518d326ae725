"""Planish behind the standard `onnx.backend` interface. It needs the `onnx` package."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend.base import Backend, BackendRep, namedtupledict

import planish


class PlanishRep(BackendRep):
    """A prepared model."""

    def __init__(self, session: planish.InferenceSession) -> None:
        self.session = session

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes the inputs by name or in order. The outputs can be read either way too."""
        if not isinstance(inputs, Mapping):
            names = [argument.name for argument in self.session.get_inputs()]
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(values) > len(names):
                raise planish.Error(f"the model's inputs are {names}, but {len(values)} were given")
            inputs = dict(zip(names, values, strict=False))
        outputs = namedtupledict("Outputs", [argument.name for argument in self.session.get_outputs()])
        return outputs(*self.session.run(None, inputs))


class PlanishBackend(Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> PlanishRep:
        """Of the keywords, those of `InferenceSession` count: shape, exact, threads and target."""
        if not cls.supports_device(device):
            raise planish.Error(f"the device is '{device}'; expected CPU")
        options = {name: kwargs[name] for name in ("shape", "exact", "threads", "target") if name in kwargs}
        return PlanishRep(planish.InferenceSession(model.SerializeToString(), **options))

    @classmethod
    def run_model(cls, model: onnx.ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any) -> tuple[Any, ...]:
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Runs one node, as of the keyword `opset_version` or else of the newest opset."""
        if not isinstance(inputs, Mapping):
            inputs = dict(zip(filter(None, node.input), inputs, strict=True))
        arrays = {name: np.asarray(value) for name, value in inputs.items()}
        graph = helper.make_graph(
            [node],
            node.op_type,
            [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
                for name, array in arrays.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        opsets = [helper.make_opsetid("", kwargs.get("opset_version", onnx.defs.onnx_opset_version()))]
        if node.domain:
            opsets.append(helper.make_opsetid(node.domain, 1))
        model = onnx.shape_inference.infer_shapes(helper.make_model(graph, opset_imports=opsets))
        return cls.run_model(model, arrays, device, **kwargs)


is_compatible = PlanishBackend.is_compatible
prepare = PlanishBackend.prepare
run_model = PlanishBackend.run_model
run_node = PlanishBackend.run_node
supports_device = PlanishBackend.supports_device
