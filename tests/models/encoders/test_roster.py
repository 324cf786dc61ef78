import csv

import numpy as np
import timm
import torch

from encoder_probe.models.encoders import registry
from encoder_probe.models.encoders.backends import open_clip_backend
from jobs import check_roster


def test_the_roster_has_the_papers_count_and_some_of_its_scores():
    scores = {label: registry.facts(registry.parse(label))["published_miou"] for label in registry.roster()}
    assert np.isfinite(list(scores.values())).sum() == 52
    # Ehab et al., arXiv 2607.16540
    names = ("aimv2_1b_patch14_224.apple_pt", "coatnet_0_rw_224.sw_in1k", "vitamin_base_224.datacomp1b_clip")
    assert [scores[f"timm:{name}"] for name in names] == [0.2235, 0.1735, 0.0875]


def test_the_roster_has_every_published_row(reference):
    with (reference / "roster.tsv").open() as file:
        rows = {f"{row['backend']}:{row['id']}": row for row in csv.DictReader(file, delimiter="\t")}
    assert registry.roster() == list(rows)
    for spec, row in rows.items():
        expected = {key: row[key] for key in ("paradigm", "architecture", "training_data")}
        np.testing.assert_equal(
            registry.facts(registry.parse(spec)), expected | {"published_miou": float(row["paper_miou"] or "nan")}
        )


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
