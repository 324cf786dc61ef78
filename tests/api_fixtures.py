"""A scripted server of chat completions on loopback, and a ColorBench command that asks it."""

import json

import pytest

from encoder_probe.models.vlm import openai_backend
from encoder_probe.store.replies import read_replies
from jobs.support.loopback_api import serving

KEY = "sk-test-0123456789abcdef"


@pytest.fixture
def api(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setattr(openai_backend, "_BACKOFF_SECONDS", 0.001)
    with serving() as served:
        monkeypatch.setenv("OPENAI_BASE_URL", served.url)
        yield served


@pytest.fixture
def arguments(api, out):
    return ("stage=colorbench", "vlm=openai:test", f"api.base_url={api.url}", f"out={out}")


@pytest.fixture
def ask(command, arguments):
    return lambda *settings: command(*arguments, "array_task=0", *settings)


def error(status, message, **more):
    return status, {}, json.dumps({"error": {"message": message, **more}}).encode()


def saved(out):
    return read_replies(next(out.glob("colorbench-replies/*.jsonl"), out / "none"))


def assert_no_key_under(out):
    assert not [path for path in out.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]
