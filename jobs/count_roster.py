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
    # The file may hold more than the encoder: a text tower, or a decoder.
    is_part_of_its_file = not spec.startswith("timm:") or "vitamin" in spec
    whole_model = published_model(spec) if is_part_of_its_file else encoder.model
    file_bytes = sum(tensor.nbytes for tensor in whole_model.state_dict().values())
    return counting.count(encoder, file_bytes)


def _to_three_digits(value: float) -> float:
    return type(value)(f"{value:.3g}")


def main() -> None:
    table = {}
    for spec in registry.roster():
        torch.manual_seed(0)
        counts = asdict(demand_of(spec))
        table[spec] = {key: value if key == "batch" else _to_three_digits(value) for key, value in counts.items()}
        print(spec, table[spec], flush=True)
    text = yaml.safe_dump(table, default_flow_style=None, sort_keys=False, width=300)
    (Path(__file__).parents[1] / "conf" / "demands.yaml").write_text(_HEADER + text)


if __name__ == "__main__":
    main()
