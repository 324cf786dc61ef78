"""How a GPU is fed."""

import itertools

import numpy as np
import open_clip
import pytest
import timm
import torch
import transformers as tf
from torch.overrides import TorchFunctionMode
from toy_encoders import Fragile, Toy

from encoder_probe import ProbeError
from encoder_probe.experiments.thresholds.guard import Guard
from encoder_probe.models.encoders.backends import hf_readouts, open_clip_backend, python_backend, timm_backend
from encoder_probe.models.encoders.embedder import Batches, Embedder
from encoder_probe.stimuli.cells import build_stimuli
from encoder_probe.stimuli.protocol import Protocol
from jobs.support.solving import solve

CPU = torch.device("cpu")
STIMULI = build_stimuli(Protocol(hues=(0, 60, 120, 200, 300), chromas=(5, 20, 80), samples=100))


def embedder_for(toy, device):
    return Embedder(python_backend.adapt(toy.double(), 2), torch.device(device), "fp32", 8)


@pytest.mark.gpu
@pytest.mark.parametrize("solver", ["exact", "adaptive"])
def test_a_gpu_makes_no_more_passes_than_a_cpu(solver):
    on_gpu, on_cpu = Toy(), Toy()
    first = solve(solver, embedder_for(on_gpu, "cuda"), STIMULI)
    second = solve(solver, embedder_for(on_cpu, "cpu"), STIMULI)
    assert on_gpu.passes == on_cpu.passes
    np.testing.assert_allclose(first.distance, second.distance, rtol=1e-5)


def with_room_for(rows, sizes, message="CUDA out of memory"):
    def forward(batch):
        sizes.append(len(batch))
        if len(batch) > rows():
            raise RuntimeError(message)
        return batch

    return forward


@pytest.mark.parametrize(
    "message",
    [
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
        "GET was unable to find an engine to execute this computation",
        'NVML_SUCCESS == r INTERNAL ASSERT FAILED at "../c10/cuda/CUDACachingAllocator.cpp":830',
    ],
)
def test_every_form_of_out_of_memory_halves_the_batch(message):
    sizes, inputs = [], torch.arange(8.0)
    assert torch.equal(Batches(8).run(with_room_for(lambda: 4, sizes, message), inputs), inputs)
    assert sizes == [8, 4, 4]
    with pytest.raises(RuntimeError, match="shapes"):
        Batches(8).run(with_room_for(lambda: 4, [], "shapes cannot be multiplied"), inputs)


def test_the_batch_grows_back_when_memory_does_and_seldom_tries_when_it_does_not():
    passing, lasting, inputs = [], [], torch.arange(4000.0)
    Batches(16).run(with_room_for(lambda: 1 if len(passing) < 7 else 16, passing), inputs)
    assert (min(passing), passing[-2]) == (1, 16)
    Batches(16).run(with_room_for(lambda: 4, lasting), inputs)
    assert lasting.count(8) < 10
    batches = Batches(16)
    with pytest.raises(ProbeError, match="batch of one"):
        batches.run(with_room_for(lambda: 0, []), inputs)
    assert batches.size == 16


class Reads(TorchFunctionMode):
    """Notes how many batches had run at each call that would wait for a GPU."""

    def __init__(self, toy):
        super().__init__()
        self.toy, self.after = toy, []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function.__name__ in ("cpu", "item", "__bool__", "__float__", "__int__", "__index__", "nonzero"):
            self.after.append(len(self.toy.batches))
        return function(*args, **(kwargs or {}))


@pytest.mark.gpu
def test_the_host_waits_once_in_several_batches_and_not_for_each_cell():
    toy = Toy()
    with Reads(toy) as reads:
        solve("exact", embedder_for(toy, "cuda"), STIMULI)
    waits = [len(list(group)) for _, group in itertools.groupby(reads.after)]
    assert 0 < len(waits) <= len(toy.batches) / 4
    assert max(waits) <= 4


def test_centring_waits_for_the_device_once_a_cell():
    model = Fragile()
    guard = Guard(Embedder(python_backend.adapt(model, 2), CPU, "fp32", 8), STIMULI, "fp16")
    with Reads(model) as reads:
        guard.in_half(*STIMULI.for_scene(0))
    assert reads.after == [2 + 13]  # the two that find the layouts, and 100 samples in eights


def small_vit():
    config = tf.ViTConfig(hidden_size=32, intermediate_size=32, num_hidden_layers=1, num_attention_heads=2)
    return hf_readouts.adapt(tf.ViTModel(config), tf.ViTImageProcessor())


def small_clip():
    vision = {"layers": 1, "width": 64, "image_size": 32}
    model = open_clip.CLIP(8, vision, {"layers": 1, "width": 8, "heads": 1, "vocab_size": 8})
    open_clip.set_model_preprocess_cfg(model, {"size": 32, "mean": (0.5,) * 3, "std": (0.5,) * 3})
    return open_clip_backend.adapt(model)


@pytest.mark.parametrize("build", [small_vit, small_clip, lambda: timm_backend.adapt(timm.create_model("test_vit"))])
def test_attention_is_fused(build):
    embedder = Embedder(build(), CPU, "fp32", 2)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        embedder.embed(torch.rand(2, 3))
    assert any(
        "flash_attention" in event.key or "multi_head_attention" in event.key for event in profile.key_averages()
    )


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["resnet18", "vit_tiny_patch16_224"])
@pytest.mark.parametrize("precision", ["fp32", "fp16_plain"])
def test_a_gpu_takes_flat_maps_and_is_never_waited_for(name, precision):
    embedder = Embedder(timm_backend.adapt(timm.create_model(name)), torch.device("cuda", 0), precision, 4)
    colors = torch.rand(10, 3, device="cuda")
    embedder.embed(colors)
    torch.cuda.set_sync_debug_mode("error")
    try:
        points = embedder.points(embedder.embed(colors))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert embedder.encoder.flat_maps
    assert points.isfinite().all()
