"""Two ways of reading features that several backends share."""

from collections.abc import Callable

from torch import Tensor, nn


def input_of(layer: nn.Module, run_model: Callable[[], object]) -> Tensor:
    """Run the model, and give what `layer` received in its first call."""
    received: list[Tensor] = []
    with layer.register_forward_pre_hook(lambda _, inputs: received.append(inputs[0])):
        run_model()
    return received[0]


def mean_over_positions(hidden: Tensor) -> Tensor:
    """Average N×C×H×W or N×tokens×C to N×C."""
    return hidden.mean(dim=(2, 3) if hidden.ndim == 4 else 1)
