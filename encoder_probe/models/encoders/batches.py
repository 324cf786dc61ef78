"""Cuts work into batches that fit in a device's memory."""

from collections.abc import Callable

import torch
from torch import Tensor

from encoder_probe.errors import OutOfMemory, is_out_of_memory
from encoder_probe.models.encoders.base import Encoder

_SMALL_MODEL = 50_000_000  # parameters
_FIRST_WAIT = 8  # batches


def automatic_batch_size(encoder: Encoder, device: torch.device) -> int:
    """Choose a power of two that holds about the pixels of 256 patches of 224² on a GPU, or 8 to 16 on a CPU.

    A CPU gains little from more, and short batches let checkpoints and Ctrl-C come on time.
    """
    height, width = encoder.size
    on_cpu = 16 if encoder.parameters < _SMALL_MODEL else 8
    patches = (256 if device.type == "cuda" else on_cpu) * 224**2 // (height * width)
    return 1 << (min(max(patches, 1), 1024).bit_length() - 1)


class Batches:
    """The size halves when memory runs out. Since that may pass, it is doubled again, at ever longer intervals."""

    def __init__(self, size: int) -> None:
        self.size = self._largest = size
        self._since_change, self._wait = 0, _FIRST_WAIT

    def run(self, forward: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
        """Give `forward`'s rows for all the inputs, in fp32 or wider."""
        parts, done = [], 0
        while len(batch := inputs[done : done + self.size]):
            try:
                output = forward(batch)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                if len(batch) == 1:
                    self.size = self._largest
                    raise OutOfMemory("Out of memory, even with a batch of one.") from error
                self.size, self._since_change = len(batch) // 2, 0
                continue
            # A copy: a class token is a view that would keep all the other tokens alive.
            parts.append(output.to(torch.promote_types(output.dtype, torch.float32), copy=True))
            done += len(batch)
            self._grow()
        return torch.cat(parts)

    def _grow(self) -> None:
        self._since_change += 1
        if self.size < self._largest and self._since_change >= self._wait:
            self.size, self._since_change = min(2 * self.size, self._largest), 0
            self._wait *= 2
