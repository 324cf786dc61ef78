import math

import pytest
import torch
from safetensors.torch import save_file

from encoder_probe.models.weights.checkpoint_files import read_checkpoint
from encoder_probe.models.weights.files import holds_weights

STEPS = {
    "epoch=3-step=800.ckpt": 800,
    "checkpoint-500/model.safetensors": 500,
    "resnet50_1200.pt": 1200,
    "iter_40000.pth": 40_000,
    "model_0004999.pth": 4999,
    "step_2k.pt": 2000,
    "step_1.5k.pt": 1500,
    "step_1M.pt": 1_000_000,
    "model_10k.pt": 10_000,
    "step_10_000.pt": 10_000,
    "step_12_500.pt": 12_500,
    "ckpt_1_000_000.pt": 1_000_000,
    "5000steps.pt": 5000,
    "ckpt_200_acc_85.pt": 200,
    "ckpt_200_0.85.pt": 200,
    "ckpt_200_top1_76.3.pth.tar": 200,
    "seed1-step100.pt": 100,
    "seed_2_300.pt": 300,
    "lr_1e-4_700.pt": 700,
    "model_500.tar": 500,
    "2026-01-31_900.pt": 900,
}
NO_STEP = [
    "resnet50-last.ckpt",
    "last-v1.ckpt",
    "epoch=02-val_loss=0.32.ckpt",
    "10_epochs.pt",
    "best_acc_85.pt",
    "best_85_acc.pt",
    "model_seed_3.pt",
    "model_3_500.pt",
    "ckpt_200_850.pt",
    "model_20260131.pt",
    "vit_base_patch16_224.pt",
    "vit_300M.pt",
    "step_1e5.pt",
]


def counters(folder, name):
    (path := folder / name).parent.mkdir(exist_ok=True)
    if path.suffix == ".safetensors":
        save_file({"weight": torch.ones(1)}, path)
    else:
        torch.save({"weight": torch.ones(1)}, path)
    return read_checkpoint(path).counters


@pytest.mark.parametrize("name", STEPS)
def test_a_step_is_read_from_a_name(tmp_path, name):
    assert counters(tmp_path, name)["step"] == STEPS[name]


@pytest.mark.parametrize("name", NO_STEP)
def test_another_number_is_no_step(tmp_path, name):
    assert math.isnan(counters(tmp_path, name)["step"])


@pytest.mark.parametrize("is_zip", [True, False])
def test_a_file_is_judged_by_its_contents(tmp_path, is_zip):
    model = torch.nn.Linear(2, 2)
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.ones(2)).sum().backward()
    optimizer.step()
    contents = {
        "optimized-100.ckpt": {"optimizer": optimizer.state_dict(), "model": model.state_dict()},
        "model_500.tar": {"state": model.state_dict()},
        "no_suffix": model.half().state_dict(),
        "adam.pt": optimizer.state_dict(),
        "random.pth": {"cpu": torch.get_rng_state()},
        "features.pt": torch.ones(3),
        "schedule.pt": {"last_epoch": 3},
    }
    for name, each in contents.items():
        torch.save(each, tmp_path / name, _use_new_zipfile_serialization=is_zip)
    (tmp_path / "notes.txt").write_text("weights")
    (tmp_path / "cut.ckpt").write_bytes(b"PK\3\4")  # which must fail, and not be skipped
    found = {path.name for path in tmp_path.iterdir() if holds_weights(path)}
    assert found == {"optimized-100.ckpt", "model_500.tar", "no_suffix", "cut.ckpt"}
