import numpy as np
import pytest
import torch

from encoder_probe import probe
from encoder_probe.store.cubes import write_cube
from jobs import audit


def test_an_fp16_cosine_has_steps_of_two_to_the_minus_eleven():
    rounded = audit.with_rounded_cosine(np.array([1e-4, 3e-4, 1e-3]), torch.float16)
    assert rounded.tolist() == [0, 2**-11, 2**-10]


def test_the_audit_scores_as_the_main_job_does(tmp_path):
    spec = "python:toy_encoders:smooth"
    table = audit.effects(audit.measure([spec], 1, tmp_path))
    assert table.loc[("uniform", "exact"), spec] == probe(spec, protocol="uniform", hues=[0], chromas=[5]).miou.item()
    assert table.loc[("default", "bf16"), spec] == pytest.approx(1 / 3)  # every cosine rounds to 1


def test_a_pattern_correlates_perfectly_with_its_own_scaled_copy(tmp_path):
    cube = probe("python:toy_encoders:smooth", hues=[0, 90, 200], chromas=[5, 80], input_size=2)
    write_cube(cube, tmp_path / "thresholds.zarr")
    published = (cube.iou / 4).to_dataframe().reset_index().rename(columns={"encoder": "model", "hue": "hue_deg"})
    published.iloc[::-1].to_csv(tmp_path / "paper.csv")
    table = audit.patterns(audit.read_published(tmp_path / "paper.csv"), [tmp_path]).droplevel("protocol")
    assert table.loc["1 encoders, exact cosine", ["r", "r within chroma"]].tolist() == pytest.approx([1, 1])
