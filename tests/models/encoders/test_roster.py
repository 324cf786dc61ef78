from dataclasses import asdict
from pathlib import Path

import numpy as np
import open_clip
import pandas as pd
import pytest
import timm
import torch

from encoder_probe.models.encoders import counting, demands, registry
from encoder_probe.models.encoders.backends import open_clip_backend, timm_backend
from encoder_probe.models.options import EncoderOptions
from jobs import check_roster


def test_the_roster_has_the_papers_count_and_some_of_its_scores():
    scores = {label: registry.facts(registry.parse(label))["published_miou"] for label in registry.roster()}
    assert np.isfinite(list(scores.values())).sum() == 52
    # Ehab et al., arXiv 2607.16540
    names = ("aimv2_1b_patch14_224.apple_pt", "coatnet_0_rw_224.sw_in1k", "vitamin_base_224.datacomp1b_clip")
    assert [scores[f"timm:{name}"] for name in names] == [0.2235, 0.1735, 0.0875]


def test_the_roster_has_every_published_row():
    path = Path(__file__).with_name("published_roster.txt")
    table = pd.read_csv(path, sep=r"\s+", comment="#", index_col="encoder", float_precision="round_trip")
    assert registry.roster() == list(table.index)
    for label, expected in table.to_dict("index").items():
        np.testing.assert_equal(registry.facts(registry.parse(label)), expected, err_msg=label)


def test_every_roster_name_is_one_that_its_library_keeps_on_the_hub():
    assert len(registry.roster()) == 55
    for backend, _, name in (spec.partition(":") for spec in registry.roster()):
        if backend == "timm":
            assert timm.get_pretrained_cfg(name).hf_hub_id, name
        elif backend == "open_clip":
            assert open_clip_backend.registry_entry(name)["hf_hub"], name


def test_the_roster_job_runs_an_architecture():
    outcome = check_roster.check("timm:mobilevitv2_050.cvnets_in1k", torch.device("cpu"))
    assert outcome.startswith("256 px, pooled pre-classifier features, flat maps, 100.0% in half")


@pytest.mark.parametrize(
    "spec",
    [
        "timm:mobilevitv2_050.cvnets_in1k",
        pytest.param("timm:vitamin_base_224.datacomp1b_clip", marks=pytest.mark.slow),
        pytest.param("timm:vit_base_mci_224.apple_mclip", marks=pytest.mark.slow),
    ],
)
def test_a_file_in_the_published_layout_gives_its_librarys_embedding(spec):
    assert "off its library's" in check_roster.check_file(spec, torch.device("cpu"))


def test_timms_heads_are_as_wide_as_open_clip_says_of_the_same_files():
    widths = {}
    for architecture, tag in open_clip.list_pretrained():
        repo = open_clip.get_pretrained_cfg(architecture, tag).get("hf_hub", "").rpartition("/")[0]
        widths[repo] = open_clip.get_model_config(architecture)["embed_dim"]
    repos = {name: timm.get_pretrained_cfg(name).hf_hub_id for name in timm.list_pretrained()}
    shared = {name: widths[repo] for name, repo in repos.items() if repo in widths and timm_backend.head_width(name)}
    assert "vitamin_base_224.datacomp1b_clip" in shared
    assert {name: timm_backend.head_width(name) for name in shared} == shared


def test_the_shipped_counts_are_the_rosters_and_current():
    assert list(demands.shipped()) == registry.roster()
    spec = "timm:vgg11.tv_in1k"
    counted = counting.count(counting.hollow(registry.parse(spec), EncoderOptions()))
    assert asdict(demands.shipped()[spec]) == pytest.approx(asdict(counted), rel=0.02)
    # torchvision's table gives VGG-11 132.9 million parameters and 7.61 billion multiply-adds.
    assert (counted.file_mb, counted.gflop) == pytest.approx((4 * 132.9, 2 * 7.61), rel=0.005)
