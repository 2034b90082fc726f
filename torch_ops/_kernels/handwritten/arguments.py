"""The C++ type of each argument of a hand-written function, and where in a call its value is."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..._core.loader import _C

_ELEMENT_TYPES = {
    "bool": "bool",
    "uint8": "uint8_t",
    "int8": "int8_t",
    "int16": "int16_t",
    "int32": "int32_t",
    "int64": "int64_t",
    "float16": "Half",
    "bfloat16": "BFloat16",
    "float32": "float",
    "float64": "double",
    "complex64": "std::complex<float>",
    "complex128": "std::complex<double>",
}

_ATTRIBUTE_TYPES = {
    "Float": "double",
    "Int": "int64_t",
    "Bool": "bool",
    "String": "std::string_view",
    "IntList": "Span<const int64_t>",
    "FloatList": "Span<const double>",
    "BoolList": "Span<const bool>",
    "StringList": "std::vector<std::string_view>",
    "DType": "at::ScalarType",
    "Device": "at::Device",
}

_ATEN_TYPES = {
    "Tensor": "at::Tensor",
    "OptionalTensor": "std::optional<at::Tensor>",
    "TensorList": "std::vector<at::Tensor>",
}


@dataclass(frozen=True)
class Argument:
    name: str
    type: str
    variable: str
    value: str


def _unpacked(name: str, cpp_type: str, variable: str, place: str) -> Argument:
    return Argument(name, cpp_type, variable, f'Unpack<{cpp_type}>::from({place}, "{name}")')


def attribute_argument(parameter: _C.Parameter) -> Argument:
    index = parameter.index
    cpp_type = _ATTRIBUTE_TYPES[parameter.type.removeprefix("Optional")]
    if parameter.type.startswith("Optional"):
        cpp_type = f"std::optional<{cpp_type}>"
    return _unpacked(parameter.name, cpp_type, f"attribute_{index}", f"call->attributes[{index}]")


def element_type(dtype: str) -> str:
    return _ELEMENT_TYPES[dtype]


def _view(tensor: _C.TensorSpec, index: int, dtype: str, *, writable: bool) -> Argument:
    element = _ELEMENT_TYPES[dtype] if writable else f"const {_ELEMENT_TYPES[dtype]}"
    view = f"View<{element}, {tensor.rank + tensor.batched}>"
    cpp_type = f"std::optional<{view}>" if tensor.optional else view
    cpp_type = f"std::vector<{view}>" if tensor.list else cpp_type
    return _unpacked(tensor.name, cpp_type, f"tensor_{index}", f"call->tensors[{index}]")


def view_arguments(signature: _C.Signature, dtypes: Sequence[str]) -> list[Argument]:
    """The parameters in order, then the outputs. `dtypes` are the inputs', then the outputs'."""
    inputs = signature.inputs
    arguments = [
        _view(inputs[p.index], p.index, dtypes[p.index], writable=p.mutated)
        if p.is_tensor
        else attribute_argument(p)
        for p in signature.parameters
    ]
    for index, output in enumerate(signature.outputs, start=len(inputs)):
        arguments.append(_view(output, index, dtypes[index], writable=True))
    return arguments


def aten_arguments(signature: _C.Signature) -> list[Argument]:
    return [
        _unpacked(p.name, _ATEN_TYPES[p.type], f"tensor_{p.index}", f"tensors.inputs[{p.index}]")
        if p.is_tensor
        else attribute_argument(p)
        for p in signature.parameters
    ]


STREAM = Argument("stream", "cudaStream_t", "stream", "static_cast<cudaStream_t>(call->stream)")
