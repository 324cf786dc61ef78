"""Every use of a private interface of torch, timm, transformers or diffusers. pyproject.toml caps their versions."""

from copy import copy
from types import FunctionType
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

__all__ = ["tree_map", "tree_map_only"]

call_as_plain_tensors: Any = torch._C._disabled_torch_function_impl
make_wrapper_subclass = Tensor._make_wrapper_subclass
TO_COPY = torch.ops.aten._to_copy.default

# nn.MultiheadAttention hands its whole computation to a mode as one call. This copy does not, so its projections
# are seen. torch.overrides.redispatch_function does the same, but torch 2.11 lacks it.
ATTENTION = F.multi_head_attention_forward
open_attention = FunctionType(
    ATTENTION.__code__, ATTENTION.__globals__ | {"has_torch_function": lambda _: False}, None, ATTENTION.__defaults__
)


class DispatchMode(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch imports its compiler, which takes seconds


def fake_tensors() -> Any:
    """Make the context in which operations give tensors that have shapes and no values."""
    from torch._subclasses.fake_tensor import FakeTensorMode

    return FakeTensorMode(allow_non_fake_inputs=True)


def schema_of(operation: Any) -> Any:
    return operation._schema


def packed_weights(weight: Tensor, *settings: Any) -> Tensor:
    """Copy a kernel into oneDNN's layout. The settings are padding, stride, dilation, groups and the input's shape."""
    return torch.ops.mkldnn._reorder_convolution_weight(weight, *settings)


def packed_convolution(images: Tensor, packed: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    """Convolve as torch's compiler does with frozen weights. The settings are padding, stride, dilation and groups."""
    return torch.ops.mkldnn._convolution_pointwise.default(images, packed, bias, *settings, "none", [], "")


def state_of(tensor: Tensor) -> tuple[int, int]:
    """Give what changes when a tensor is replaced, or is changed in place."""
    return tensor.data_ptr(), tensor._version


def tensors_in(values: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]


def memory_of(tensor: Tensor) -> object:
    """Give a tensor's storage, which its views share. Unlike an address, it is never reused for a later tensor."""
    return tensor.untyped_storage() if tensor.layout == torch.strided else tensor


def without_compiling(model: Any) -> Any:
    """Give the module that `torch.compile` has wrapped, or else the model itself."""
    return getattr(model, "_orig_mod", model)


def timm_published_config(name: str) -> Any:
    """Give the configuration of one of timm's pretrained models, or None."""
    import timm

    return timm.models._registry._model_pretrained_cfgs.get(name)


def transformers_from_config(model_class: Any, config: Any) -> Any:
    return model_class._from_config(config, dtype=torch.float32)


def transformers_saved_tensors(model: Any, tensors: dict[str, Tensor]) -> list[dict[str, Tensor]]:
    """Convert tensors as transformers would save them: in the format that was loaded, and in that of a new model."""
    from transformers.core_model_loading import revert_weight_conversion

    models = [model]
    if getattr(model, "_weight_conversions", None) is not None:
        as_new = copy(model)
        del as_new._weight_conversions
        models.append(as_new)
    return [revert_weight_conversion(version, dict(tensors)) for version in models]


def diffusers_renamed(model: Any, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Give the attention layers of an earlier diffusers their present names, as its own loading does."""
    renamed = dict(tensors)
    model._fix_state_dict_keys_on_load(renamed)
    return renamed


def diffusers_from_single_file(model: Any, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Convert tensors from the layout of the model's authors. Give none where diffusers knows no such layout."""
    from diffusers.loaders import single_file_model

    class_name = single_file_model._get_single_file_loadable_mapping_class(type(model))
    if class_name is None:
        return {}
    convert = single_file_model.SINGLE_FILE_LOADABLE_CLASSES[class_name]["checkpoint_mapping_fn"]
    converted = convert(checkpoint=dict(tensors), config=dict(model.config))
    return {name: tensor for name, tensor in converted.items() if tensor is not None}


def diffusers_keeps_parts_in_fp32(model_class: Any) -> bool:
    return model_class._keep_in_fp32_modules is not None
