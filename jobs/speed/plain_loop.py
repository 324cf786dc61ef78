"""The loop that a researcher would write. It uses nothing of encoder_probe."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import islice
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
    normalise: Callable[[Tensor], Tensor]  # the transform's last step alone, for an image in float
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
    return module, transform, transform.transforms[-1], lambda module, images: module(images)


def _hf_embedding(module: Any, images: Tensor) -> Tensor:
    output = module(pixel_values=images)
    return output.pooler_output if module.config.model_type.startswith("siglip") else output.last_hidden_state[:, 0]


def _load_hf(folder: str) -> tuple[Any, ...]:
    import transformers

    transformers.logging.set_verbosity_error()
    is_siglip = transformers.AutoConfig.from_pretrained(folder).model_type == "siglip"
    model_class = transformers.SiglipVisionModel if is_siglip else transformers.AutoModel
    module = model_class.from_pretrained(folder)
    processor = transformers.AutoImageProcessor.from_pretrained(folder)

    def transform(image: object, **steps: bool) -> Tensor:
        return processor(images=image, return_tensors="pt", **steps)["pixel_values"][0]

    normalise = partial(transform, do_resize=False, do_center_crop=False, do_rescale=False)
    return module, transform, normalise, _hf_embedding


def load(request: dict[str, Any]) -> Model:
    if request["architecture"]:
        module, transform, normalise, embed = _load_timm(request["weights"], request["architecture"])
    else:
        module, transform, normalise, embed = _load_hf(request["folder"])
    dtype = torch.float16 if request["precision"] == "fp16" else torch.float32
    return Model(module.eval().to(request["device"], dtype), transform, normalise, embed, request["device"], dtype)


def patch(srgb: NDArray[np.float32]) -> Image.Image:
    """Make a patch. PIL holds colour in 8 bits."""
    return Image.new("RGB", (224, 224), tuple(int(level) for level in np.round(srgb * 255)))


def batch_of(model: Model, srgb: NDArray[np.float32]) -> Tensor:
    return torch.stack([model.transform(patch(color)) for color in srgb])


def batches(model: Model, srgb: NDArray[np.float32]) -> DataLoader[Any]:
    return DataLoader(cast(Any, srgb), BATCH_SIZE, collate_fn=lambda colors: batch_of(model, np.stack(colors)))


def distances_from_first(embeddings: Tensor) -> NDArray[np.float32]:
    cosines = torch.cosine_similarity(embeddings[:1].double(), embeddings[1:].double())
    return (1 - cosines).float().cpu().numpy()


def distances(model: Model, srgb: NDArray[np.float32]) -> NDArray[np.float32]:
    """Measure from the first of N×3 sRGB colours to each of the others."""
    return distances_from_first(torch.cat([model(batch).clone() for batch in batches(model, srgb)]))


def distances_in_scene(model: Model, srgb: NDArray[np.float32], gain: Tensor, ground: Tensor) -> NDArray[np.float32]:
    """Draw each image by itself, in float, so that these are the exact distances too."""
    images = (model.normalise((ground + gain * color[:, None, None]).clamp(0, 1)) for color in torch.tensor(srgb))
    embeddings = []
    while batch := list(islice(images, BATCH_SIZE)):
        embeddings.append(model(torch.stack(batch)).clone())
    return distances_from_first(torch.cat(embeddings))
