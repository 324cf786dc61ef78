"""A GPU that is nearly full, or full."""

import gc
import os
from contextlib import contextmanager

import peft
import pytest
import timm
import torch

from encoder_probe import probe
from encoder_probe.models.weights.adapters import attach_adapter

pytestmark = pytest.mark.gpu
SETTINGS = {"hues": [80], "chromas": [20], "samples": 500, "input_size": 96, "scene": "disc", "device": "cuda"}


@contextmanager
def room_for(size):
    """Leaves this many bytes free on the device."""
    gc.collect()
    with pytest.MonkeyPatch.context() as patch:
        if os.environ.get("ON_STAND_IN"):
            import stand_in

            patch.setenv("STAND_IN_BYTES", str(stand_in.state.used + size))
            yield
            return
    torch.cuda.empty_cache()
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + size) / total)
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def network():
    torch.manual_seed(0)
    return timm.create_model("test_resnet", num_classes=0, zero_init_last=False)


def test_a_smaller_batch_stays_in_half_precision_and_gives_the_same_score():
    sizes = []
    model = network()
    model.conv1.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    roomy = probe(model, **SETTINGS)
    largest = max(sizes)
    sizes.clear()
    with room_for(120e6):
        cramped = probe(model, **SETTINGS)
    assert sizes.count(largest) < sum(8 < size < largest / 2 for size in sizes)
    assert cramped.precision.item() == roomy.precision.item() == "fp16"
    assert cramped.miou.item() == pytest.approx(roomy.miou.item(), abs=0.01)


def test_an_adapter_of_a_model_on_the_cpu_needs_no_room_on_the_gpu(tmp_path):
    def base():
        return torch.nn.Sequential(torch.nn.Linear(512, 512))

    peft.get_peft_model(base(), peft.LoraConfig(target_modules=["0"], r=512)).save_pretrained(tmp_path)
    with room_for(0):
        model = attach_adapter(base(), tmp_path)
    assert {each.device.type for each in model.parameters()} == {"cpu"}
