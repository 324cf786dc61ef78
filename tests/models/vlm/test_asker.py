"""A backend is opened once and asked many times, as a staircase does."""

import hashlib

import pytest
from PIL import Image

from encoder_probe import ProbeError
from encoder_probe.model_spec import ModelSpec
from encoder_probe.models.vlm import hf_model
from encoder_probe.models.vlm.asker import Asker
from encoder_probe.models.vlm.options import AskOptions
from encoder_probe.stimuli.question import Question
from jobs.support.loopback_api import completion, serving


def bisect(asker, trials):
    low, high = 0, 64
    for trial in range(trials):
        level = (low + high) // 2
        (line,) = asker.ask([Question(f"trial {trial}", str(level))])
        low, high = (low, level) if line.text == "seen" else (level, high)
    return high


def test_each_question_may_depend_on_the_last_reply_and_none_is_asked_twice(tmp_path):
    with serving(lambda request: completion("seen" if int(request.question[1]) >= 23 else "no")) as api:
        # A reply costs 0.001.
        api_options = {
            "base_url": api.url,
            "key_env": "NO_KEY",
            "input_price": 1,
            "output_price": 0,
            "max_cost": 0.0065,
        }

        def asker():
            return Asker(ModelSpec.parse("openai:x"), AskOptions(api=api_options), tmp_path / "replies.jsonl")

        assert bisect(asker(), 3) == 24
        resumed = asker()
        assert bisect(resumed, 6) == 23
        assert [request.question[1] for request in api.requests] == ["32", "16", "24", "20", "22", "23"]
        with pytest.raises(ProbeError, match="spending cap"):
            bisect(resumed, 7)
        with pytest.raises(ProbeError, match="another image or prompt"):
            asker().ask([Question("trial 0", "33")])
    assert len(api.requests) == 6


def test_a_local_model_is_loaded_once_and_a_reply_has_the_hash_of_its_question(tiny_vlm, tmp_path, monkeypatch):
    loads, load = [], hf_model.load
    monkeypatch.setattr(hf_model, "load", lambda *given, **named: loads.append(1) or load(*given, **named))
    options = AskOptions(device="cpu", generation={"max_tokens": 4})
    asker, prompt = Asker(ModelSpec.parse(f"hf:{tiny_vlm}"), options, tmp_path / "replies.jsonl"), "What is it?"
    for color in ("red", "blue"):
        Image.new("RGB", (8, 8), color).save(image := tmp_path / f"{color}.png")
        (line,) = asker.ask([Question(color, prompt, image)])
        asked = f"{hashlib.sha256(image.read_bytes()).hexdigest()} {prompt}"
        assert line.asked_sha256 == hashlib.sha256(asked.encode()).hexdigest()
        prompt += line.text
    assert (len(loads), len(asker.replies)) == (1, 2)
