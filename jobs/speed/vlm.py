"""A local VLM's answers to ColorBench questions, beside the same model without our kernels and our reuse of tiles."""

import tempfile
from contextlib import nullcontext
from pathlib import Path
from time import perf_counter

import torch

from encoder_probe.experiments.colorbench import questions
from encoder_probe.models.caller import is_guest
from encoder_probe.models.vlm import hf_model
from encoder_probe.models.vlm.hf_backend import HfBackend
from encoder_probe.models.vlm.options import AskOptions
from encoder_probe.stimuli.colorbench.families import BLOCK
from encoder_probe.stimuli.colorbench.generate import write_question_set
from encoder_probe.stimuli.question import Question, select_evenly
from jobs.speed.apart import apart
from jobs.speed.targets import Target
from jobs.support.markdown import print_rows

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
_INPUTS = {"one tile": (False, 12), "17 tiles, the default": (True, 4)}  # whether it is split, and how many questions
_SEED = 7


def _answers(asked: list[Question], is_split: bool, device: str, is_plain: bool) -> tuple[float, list[object]]:
    """Return the seconds a question, and the replies."""
    is_guest.set(is_plain)  # which leaves the allocator as it is
    settings = {"device": device, "processor": {"do_image_splitting": is_split}, "generation": {"mode": "constrained"}}
    options = AskOptions.parse(settings)
    backend = HfBackend(hf_model.load(MODEL, options), options)
    if is_plain:
        backend.kernels = backend.tile_reuse = nullcontext()
    replies: list[object] = []
    start = perf_counter()
    backend.ask(asked, lambda _, reply: replies.append(getattr(reply, "text", reply)))
    return (perf_counter() - start) / len(asked), replies


def run(device: torch.device) -> list[Target]:
    rows = []
    targets = []
    with tempfile.TemporaryDirectory() as folder:
        write_question_set(Path(folder), _SEED, BLOCK)
        all_questions = questions.read(Path(folder))
        for name, (is_split, count) in _INPUTS.items():
            one_per_family = select_evenly(all_questions, 12)
            asked = one_per_family[:: len(one_per_family) // count]
            plain, expected = apart(_answers, asked, is_split, device.type, True)
            ours, replies = apart(_answers, asked, is_split, device.type, False)
            rows.append(
                {"images": name, "questions": len(asked), "plain: s each": f"{plain:.2f}", "ours": f"{ours:.2f}"}
            )
            differing = sum(reply != other for reply, other in zip(replies, expected, strict=True))
            targets.append(Target(f"VLM, {name}: speed-up", plain / ours, "≥", 1.5))
            targets.append(Target(f"VLM, {name}: answers that differ", differing, "≤", 0))
    print_rows(rows)
    return targets
