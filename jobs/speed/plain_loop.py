"""The loop that a researcher would write. It uses nothing of encoder_probe, so the peer's environment can import it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader

BATCH_SIZE = 32


@dataclass
class Model:
    module: Any
    transform: Callable[[Image.Image], Tensor]
    embed: Callable[[Any, Tensor], Tensor]
    device: str
    dtype: torch.dtype

    def __call__(self, images: Tensor) -> Tensor:
        with torch.inference_mode():
            return self.embed(self.module, images.to(self.device, self.dtype))


def _load_timm(weights: str, architecture: str) -> tuple[Any, ...]:
    import timm

    module = timm.create_model(architecture, pretrained=True, pretrained_cfg_overlay={"file": weights}, num_classes=0)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(module))
    return module, transform, lambda module, images: module(images)


def _hf_embedding(module: Any, images: Tensor) -> Tensor:
    output = module(pixel_values=images)
    return output.pooler_output if module.config.model_type.startswith("siglip") else output.last_hidden_state[:, 0]


def _load_hf(folder: str) -> tuple[Any, ...]:
    import transformers

    transformers.logging.set_verbosity_error()
    siglip = transformers.AutoConfig.from_pretrained(folder).model_type == "siglip"
    module = (transformers.SiglipVisionModel if siglip else transformers.AutoModel).from_pretrained(folder)
    processor = transformers.AutoImageProcessor.from_pretrained(folder)
    return module, lambda image: processor(images=image, return_tensors="pt")["pixel_values"][0], _hf_embedding


def load(request: dict[str, Any]) -> Model:
    if request["architecture"]:
        module, transform, embed = _load_timm(request["weights"], request["architecture"])
    else:
        module, transform, embed = _load_hf(request["folder"])
    dtype = torch.float16 if request["precision"] == "fp16" else torch.float32
    return Model(module.eval().to(request["device"], dtype), transform, embed, request["device"], dtype)


def patch(srgb: NDArray[np.float32]) -> Image.Image:
    """PIL holds colour in 8 bits."""
    return Image.new("RGB", (224, 224), tuple(int(level) for level in np.round(srgb * 255)))


def batch_of(model: Model, srgb: NDArray[np.float32]) -> Tensor:
    return torch.stack([model.transform(patch(color)) for color in srgb])


def batches(model: Model, srgb: NDArray[np.float32]) -> DataLoader[Any]:
    return DataLoader(cast(Any, srgb), BATCH_SIZE, collate_fn=lambda colors: batch_of(model, np.stack(colors)))


def from_the_first(embeddings: Tensor) -> NDArray[np.float32]:
    return (1 - torch.cosine_similarity(embeddings[:1].float(), embeddings[1:].float())).cpu().numpy()


def distances(model: Model, srgb: NDArray[np.float32]) -> NDArray[np.float32]:
    """From the first of N×3 sRGB colours to each of the others."""
    return from_the_first(torch.cat([model(batch).clone() for batch in batches(model, srgb)]))
