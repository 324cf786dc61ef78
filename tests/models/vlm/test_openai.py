"""The hosted backend, against a server on loopback."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections import Counter

import numpy as np
import pytest
from api_fixtures import KEY, assert_no_key_under, error, saved

from encoder_probe.models.vlm.reading import reasoning_of
from jobs.support.loopback_api import completion

PRICES = ("api.input_price=2", "api.output_price=100")  # 0.003 a reply


def ids_by_request(out):
    manifest = json.loads((out / "colorbench-questions" / "manifest.json").read_text())
    return {(entry["imageSha256"], entry["prompt"]): entry["taskId"] for entry in manifest}


def test_each_reply_belongs_to_its_exact_png_and_prompt(api, ask, out, graded):
    ids, busy, most = ids_by_request(out), set(), []

    def echo(request):
        busy.add(request.number)
        most.append(len(busy))
        time.sleep(0.02 * (request.number % 3))
        busy.remove(request.number)
        return completion(ids[request.question])

    api.respond = echo
    assert ask("limit=36", "api.concurrency=4", *PRICES).code == 0
    assert [line.text for line in saved(out).values()] == list(saved(out))
    assert len(api.requests) == 36
    assert 1 < max(most) <= 4
    first = api.requests[0]
    assert first.authorization == f"Bearer {KEY}"
    assert set(first.body) == {"model", "messages", "response_format"}
    assert first.body["response_format"]["json_schema"]["schema"]["properties"]["choice"]["enum"] == list("ABCD")
    cube = graded(out)
    np.testing.assert_allclose(cube.cost, 0.003)
    assert (cube.seconds > 0).all()


def test_transport_failures_are_never_scored_and_are_asked_again(api, ask, out, graded):
    faults = [(429, {}, b""), (500, {}, KEY.encode()), (200, {}, b""), (200, {}, b'{"choices": [{'), (200, {}, b"[]")]
    faults += [(200, {}, b'{"choices": []}'), completion(finish="error"), "hang"]
    order = {}

    def faulty(request):
        place = order.setdefault(request.question, len(order))
        fault = faults[place - 1] if 1 <= place <= len(faults) else completion()
        if fault == "hang":
            time.sleep(3)
            return completion()
        return fault

    api.respond = faulty
    outcome = ask("limit=12", "api.retries=1", "api.timeout=1")
    assert outcome.code == 1
    assert "8 questions are unanswered" in outcome.text
    assert sorted(Counter(request.question for request in api.requests).values()) == [1] * 4 + [2] * 8
    cube = graded(out)
    assert [int(cube[name].isnull().sum()) for name in ("correct", "valid", "cost")] == [8, 8, 12]

    api.respond, before = lambda _: completion(f"my key is {KEY}"), len(api.requests)
    assert ask("limit=12").code == 0
    assert len(api.requests) == before + 8
    assert graded(out).correct.notnull().all()
    assert_no_key_under(out)


def test_what_is_no_answer_is_counted_apart_and_not_asked_again(api, command, arguments, out, graded, no_workers):
    script = [
        completion(None),  # the model's own, and invalid
        completion(finish="length"),
        completion("<think>Still thinking", finish="max_tokens"),
        completion(None, finish="content_filter"),
        error(400, "The prompt triggered the content management policy.", code="content_filter"),
        completion("", reasoning_content='{"choice": "A"}'),
    ]
    api.respond = lambda request: script[request.number]
    for _ in range(2):
        outcome = command(*arguments, "limit=6", "api.concurrency=1", report=True)
    cube = graded(out).isel(model=0)
    assert (outcome.code, len(api.requests), int(cube.correct.count()), int(cube.valid.sum())) == (0, 6, 1, 0)
    assert [int(cube[name].sum()) for name in ("truncated", "filtered", "reasoning_only")] == [2, 2, 1]
    for words in (
        "2 of 6 replies not scored (cut off",
        "2 of 6 replies not scored (withheld",
        "(reasoning with no final",
    ):
        assert words in outcome.text
        assert words in (out / "report" / "index.html").read_text()


@pytest.mark.parametrize(("stage", "own"), [("colorbench", []), ("plates", ["plates.size=5"])])
def test_a_study_with_no_scored_reply_says_why(api, command, arguments, no_workers, stage, own):
    api.respond = lambda _: completion(finish="length")
    outcome = command(*arguments, f"stage={stage}", *own, "limit=1", report=True)
    assert (outcome.code, "1 of 1 replies not scored" in outcome.text) == (0, True)


def test_only_the_final_text_is_graded_and_the_reasoning_is_kept(api, ask, out, graded):
    truths = {
        entry["taskId"]: entry["groundTruth"]
        for entry in json.loads((out / "colorbench-questions/manifest.json").read_text())
    }
    ids, draft = ids_by_request(out), 'Perhaps {"choice": "Z"}.'
    forms = [
        lambda right: completion(f"<think>{draft}</think>\n{right}"),
        lambda right: completion(right, reasoning_content=draft),
        lambda right: completion(right, reasoning=draft),
        lambda right: completion(
            [{"type": "thinking", "thinking": [{"text": draft}]}, {"type": "text", "text": right}]
        ),
    ]
    api.respond = lambda request: forms[request.number](json.dumps(truths[ids[request.question]]))
    assert ask("limit=4").code == 0
    assert graded(out).correct.values.tolist() == [[1] * 4]
    assert [reasoning_of(line) for line in saved(out).values()] == [draft] * 4


def test_a_token_limit_is_renamed_and_the_schema_stays(api, ask, out):
    refusal = error(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
    api.respond = lambda request: refusal if "max_tokens" in request.body else completion()
    assert ask("limit=4", "generation.max_tokens=300").code == 0
    assert [(each.body.get("max_completion_tokens"), "response_format" in each.body) for each in api.requests] == [
        (None, True),
        *[(300, True)] * 4,
    ]


def test_a_refused_temperature_stops_a_model_and_is_left_out_for_a_judge(api, ask, command, graded, plate_study):
    refusal = error(400, "Unsupported value: 'temperature' does not support 0 with this model.")
    api.respond = lambda request: refusal if "temperature" in request.body else completion("<think>No?</think>Yes")
    outcome = ask("limit=3", "generation.temperature=0")
    assert (outcome.code, len(api.requests), "Leave that setting out" in outcome.text) == (1, 1, True)
    judged = ("stage=plates", "plates.size=40", "vlm=baseline:oracle", "limit=3", "judge.model=openai:judge")
    assert command(*judged, f"api.base_url={api.url}", "array_task=0", f"out={plate_study}").code == 0
    assert graded(plate_study, "plates").correct_llm.values.tolist() == [[1, 1, 1]]


def test_one_bad_request_leaves_the_schema_on_and_a_row_keeps_its_mode(api, ask, out, graded):
    api.respond = lambda request: completion() if request.number else error(400, "Could not process the image.")
    assert ask("limit=2").code == 0
    api.respond = lambda request: (
        error(400, "No response_format") if "response_format" in request.body else completion()
    )
    assert "1 questions are unanswered" in ask("limit=3").text
    assert all("response_format" in request.body for request in api.requests)
    cube = graded(out)
    assert (cube.mode.item(), int(cube.errored.sum())) == ("schema", 1)


def test_a_billed_request_with_no_reply_counts_toward_the_cap_across_runs(api, ask, out, graded):
    api.respond = lambda request: completion(finish="error" if request.number % 2 else "stop")
    for _ in range(2):
        assert "spending cap" in ask("api.max_cost=0.0125", "api.concurrency=1", *PRICES).text
        assert len(api.requests) == 4
    assert graded(out).cost.sum() == pytest.approx(0.012)


def test_reasoning_tokens_are_booked(api, ask, out, graded):
    api.respond = lambda _: completion(usage={"prompt_tokens": 1000, "completion_tokens": 10, "total_tokens": 2000})
    assert "spending cap" in ask("api.max_cost=0.35", *PRICES).text
    assert (len(api.requests), graded(out).cost.sum()) == (3, pytest.approx(0.306))


@pytest.mark.parametrize(
    "pause",
    [
        (429, {"Retry-After": "0.4"}, b""),
        error(429, "Please try again in 400ms."),
        (200, {}, error(429, "Try again in 0.4s", code=429)[2]),
    ],
)
def test_a_pause_that_the_server_asks_for_is_kept(api, ask, pause):
    api.respond = lambda request: completion() if request.number else pause
    assert ask("limit=1").code == 0
    assert api.requests[1].time - api.requests[0].time >= 0.4


@pytest.mark.parametrize(
    ("status", "body", "message"),
    [
        (401, f"bad key {KEY}", "refused the key"),
        (404, "", "does not know"),
        (400, "Invalid model: test", "does not know"),
        (400, "Your credit balance is too low.", "no credit left"),
    ],
)
def test_a_wrong_key_or_model_stops_after_one_request(api, ask, out, status, body, message):
    api.respond = lambda _: (status, {}, body.encode())
    outcome = ask()
    assert (outcome.code, len(api.requests)) == (1, 1)
    assert message in outcome.text
    assert KEY not in outcome.text
    assert_no_key_under(out)


def test_a_dead_server_is_given_up_on(api, ask):
    api.respond = lambda _: (503, {}, b"")
    assert "512 questions are unanswered" in ask("api.retries=0").text
    assert len(api.requests) < 30


def test_a_local_server_needs_no_key_and_no_schema(api, ask, out, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    api.respond = lambda request: (400, {}, b"no") if "response_format" in request.body else completion()
    assert ask("limit=6").code == 0
    assert len(api.requests) == 8
    assert not any(line.schema_sent for line in saved(out).values())


def test_the_spending_cap_holds_across_runs(api, ask):
    for cap, requests in ((0.031, 10), (0.031, 10), (0.04, 13)):
        assert "spending cap" in ask(f"api.max_cost={cap}", *PRICES).text
        assert len(api.requests) == requests
    api.respond = lambda _: completion(usage=False)
    assert "cannot be kept" in ask("api.max_cost=9", "api.concurrency=1", *PRICES).text
    assert len(api.requests) == 14


def test_the_server_in_the_environment_is_the_default_and_is_checked_too(api, command, out, monkeypatch):
    ask = ("stage=colorbench", "vlm=openai:test", "limit=1", "array_task=0", f"out={out}")
    monkeypatch.setenv("OPENAI_BASE_URL", api.url.replace("//", f"//me:{KEY}@"))
    outcome = command(*ask)
    assert (outcome.code, api.requests, KEY in outcome.text) == (2, [], False)
    assert_no_key_under(out)
    monkeypatch.setenv("OPENAI_BASE_URL", f"{api.url}/")
    assert (command(*ask).code, len(api.requests)) == (0, 1)


def test_replies_made_with_other_settings_are_not_mixed(api, ask):
    ask("limit=1")
    assert "generation.temperature=None, not 1.0" in ask("limit=2", "generation.temperature=1").text
    assert len(api.requests) == 1


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_run_loses_no_saved_reply_and_asks_none_again(api, ask, arguments, out, number):
    reached = threading.Event()

    def slow(request):
        if request.number == 20:
            reached.set()
        time.sleep(0.2)
        return completion()

    api.respond = slow
    process = subprocess.Popen(
        [sys.executable, "-m", "encoder_probe", *arguments, "limit=100"],
        stdout=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert reached.wait(200)
    os.killpg(process.pid, number)
    process.communicate()
    before, asked = saved(out), len(api.requests)
    assert len(before) >= asked - (8 if number == signal.SIGKILL else 0)  # Ctrl-C waits for those under way
    with next(out.glob("colorbench-replies/*.jsonl")).open("a") as file:
        file.write('{"question": "colorbench-hue-01", "te')

    api.respond = lambda _: completion()
    assert ask("limit=100").code == 0
    assert len(saved(out)) == 100
    assert before.items() <= saved(out).items()
    assert not {ids_by_request(out)[request.question] for request in api.requests[asked:]} & set(before)
    assert_no_key_under(out)


def test_a_reply_stays_text_in_the_report(api, command, arguments, out, browse):
    text = '</script><img src=x onerror="alert(1)">'
    api.respond = lambda _: completion(text)
    assert command(*arguments, "limit=3", *PRICES, report=True).code == 0
    page = browse(out)
    assert page.locator(".browser td").all_text_contents() == ["openai:test", text, "invalid"]
    assert "limit=3" in page.text_content("pre.commands")
    assert (out / "report" / "figures" / "colorbench_cost.pdf").exists()


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        (f"api.base_url=http://me:{KEY}@127.0.0.1/v1", "no password"),
        (f"api.key_env={KEY}", "not the key itself"),
        (f"+api.key={KEY}", "Unknown api setting"),
        ("api.base_url=localhost:8000", "must look like"),
        ("api.max_cost=1", "need both"),
        ("colorbench.size=100", "multiple of 512"),
        ("colorbench.families=[hues]", "Did you mean hue"),
        ("limit=0", "limit must be"),
        ("vlm=gpt", "Unknown vlm"),
    ],
)
def test_bad_settings_are_refused_without_echoing_a_key(api, ask, setting, message):
    outcome = ask(setting)
    assert (outcome.code, api.requests) == (2, [])
    assert message in outcome.text
    assert KEY not in outcome.text
