"""Counts what each roster architecture asks of a machine, and writes conf/demands.yaml. It needs no network."""

from dataclasses import asdict
from pathlib import Path

import torch
import yaml

from encoder_probe.models.encoders import counting, registry
from encoder_probe.models.encoders.counting import Demand
from jobs.support.published_files import published_model
from jobs.support.random_weights import with_random_weights

_HEADER = "# Written by `python -m jobs.count_roster`. models/encoders/counting.py says what each figure is.\n"


def demand_of(spec: str) -> Demand:
    encoder = with_random_weights(spec)
    whole = published_model(spec) if not spec.startswith("timm:") or "vitamin" in spec else encoder.model
    return counting.count(encoder, sum(each.nbytes for each in whole.state_dict().values()))


def main() -> None:
    table = {}
    for spec in registry.roster():
        torch.manual_seed(0)
        counts = asdict(demand_of(spec))
        table[spec] = {key: type(value)(f"{value:.3g}") if key != "batch" else value for key, value in counts.items()}
        print(spec, table[spec], flush=True)
    text = yaml.safe_dump(table, default_flow_style=None, sort_keys=False, width=300)
    (Path(__file__).parents[1] / "conf" / "demands.yaml").write_text(_HEADER + text)


if __name__ == "__main__":
    main()
