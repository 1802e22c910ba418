"""The torch device `standin`, which computes on the CPU and refuses what CUDA would refuse.

It shows a tensor on the wrong device, and nothing about streams, half precision or speed.
`install` changes torch for good, so call it in a process of its own.
"""

from collections import Counter
from functools import partial

import torch
from torch.utils import backend_registration
from torch.utils._pytree import tree_leaves, tree_map_only

NAME = "standin"
aten = torch.ops.aten

COPY = aten.copy_.default
COPIES = {aten.to, aten._to_copy, aten.copy_, aten.type_as, aten._has_compatible_shallow_copy_type}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
# These take no tensor, so torch finds them by the device that is asked for.
FACTORIES = [
    aten.empty.memory_format,
    aten.empty_strided.default,
    aten.arange.default,
    aten.arange.start,
    aten.arange.start_step,
    aten.linspace.default,
]

operations = Counter()  # What has run on the device.


class OnDevice(torch.Tensor):
    """A tensor on the stand-in. Its values are in `host`, and `numpy()` fails, as with CUDA."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, host):
        layout = {"strides": host.stride(), "storage_offset": host.storage_offset()}
        # A view of a weight would otherwise clash with its base over the version counter.
        with torch.inference_mode(False):
            tensor = cls._make_wrapper_subclass(
                cls, host.shape, dtype=host.dtype, device=f"{NAME}:0", **layout
            )
        tensor.host = host
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _run(operation, *args, **kwargs or {})

    def tolist(self):
        return self.host.tolist()

    def __repr__(self):
        return f"OnDevice({self.host})"


def install():
    backend_registration._setup_privateuseone_for_python_backend(NAME, _Backend())
    install.kernels = kernels = torch.library.Library("aten", "IMPL")  # They last as long as it.
    for factory in FACTORIES:
        kernels.impl(factory, partial(_run, factory), "PrivateUse1")
    # `torch.tensor` calls these two with the subclass's dispatch turned off.
    kernels.impl("_copy_from", lambda source, to, *_: _run(COPY, to, source), "PrivateUse1")
    kernels.impl("_local_scalar_dense", lambda tensor: tensor.host.item(), "PrivateUse1")
    # `Module.to` would assign `.data`, which drops the subclass.
    torch.__future__.set_overwrite_module_params_on_conversion(True)


class _Backend(backend_registration._DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]


def _run(operation, *args, **kwargs):
    leaves = tree_leaves((args, kwargs))
    tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
    _require_one_device(operation, tensors)
    operations[operation.overloadpacket.__name__] += 1
    args, kwargs = tree_map_only((OnDevice, torch.device), _on_host, (args, kwargs))
    results = operation(*args, **kwargs)
    if operation._schema.is_mutable:  # It returns the tensors that it has changed.
        changed = {id(_on_host(tensor)): tensor for tensor in tensors}
        return tree_map_only(torch.Tensor, lambda x: changed.get(id(x), OnDevice(x)), results)
    targets = [leaf for leaf in leaves if isinstance(leaf, torch.device)]
    if operation in (aten.to.other, aten.type_as.default):
        targets = [tensors[1].device]
    if targets and targets[0].type != NAME:
        return results.clone()
    if operation.overloadpacket in COPIES and not isinstance(tensors[0], OnDevice):
        results = results.clone()  # Or it would share its memory with the CPU's tensor.
    return tree_map_only(torch.Tensor, OnDevice, results)


def _require_one_device(operation, tensors):
    """CUDA takes from the CPU only what it copies, indices, and tensors of no dimensions."""
    if operation.overloadpacket in COPIES:
        return
    if operation.overloadpacket in INDEXING:
        indexed, values = tensors[:1], tensors[-1:] * (operation.overloadpacket is not aten.index)
        tensors = indexed + values
    if any(tensor.ndim and not isinstance(tensor, OnDevice) for tensor in tensors):
        raise RuntimeError(f"{operation} was given tensors on both cpu and {NAME}")


def _on_host(value):
    if isinstance(value, torch.device):
        return torch.device("cpu")
    return value.host if isinstance(value, OnDevice) else value
