"""thingsvision's extractor, fed the plain loop's model and batches. It runs in an environment of its own."""

from collections.abc import Callable

import numpy as np
import thingsvision
from numpy.typing import NDArray

from jobs.speed import plain_loop


def extractor_for(model: plain_loop.Model) -> Callable[[NDArray[np.float32]], NDArray[np.float32]]:
    extractor = thingsvision.get_extractor_from_model(model=model.module, device=model.device, backend="pt")
    names = dict(model.module.named_modules())
    layer = next(name for name in ("global_pool", "vision_model.head", "head", "layernorm") if name in names)

    def distances(srgb: NDArray[np.float32]) -> NDArray[np.float32]:
        batches = plain_loop.batches(model, srgb)
        features = extractor.extract_features(batches, module_name=layer, flatten_acts=False, output_type="tensor")
        return plain_loop.from_the_first(features[:, 0] if features.ndim == 3 else features)

    return distances
