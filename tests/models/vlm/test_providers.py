"""What a provider really did: which model answered, in what shape, and what it refused."""

import json
import socket
import threading
import time

import pytest
from api_fixtures import error, saved

from encoder_probe.models.vlm import openai_backend
from encoder_probe.models.vlm.reading import final_text
from jobs.support.loopback_api import completion

A = '{"choice": "A"}'
CHOICES = "colorbench.families=matching"


def with_fields(response=None, **fields):
    status, headers, body = response or completion()
    return status, headers, json.dumps(json.loads(body) | fields).encode()


def call(arguments):
    return {"name": "json_tool_call", "arguments": arguments}


def test_the_served_model_provider_and_fingerprint_are_recorded(api, command, arguments, out, graded, no_workers):
    api.respond = lambda request: with_fields(model="v1", provider="AB"[request.number % 2], system_fingerprint="f")
    outcome = command(*arguments, "limit=4", report=True)
    row = graded(out).isel(model=0)
    assert [row[name].item() for name in ("served_model", "provider", "system_fingerprint")] == ["v1", "A, B", "f"]
    assert sorted(line.provider for line in saved(out).values()) == list("AABB")
    assert "A, B" in outcome.text


@pytest.mark.parametrize("limits", [[8], [3, 8]], ids=["within a run", "between runs"])
def test_a_row_never_mixes_served_models(api, ask, out, limits):
    api.respond = lambda request: with_fields(model="old" if request.number < 3 else "new")
    outcome = [ask(f"limit={limit}", "api.concurrency=1") for limit in limits][-1]
    assert (outcome.code, "now answers with new" in outcome.text, len(api.requests)) == (1, True, 4)
    assert [line.served_model for line in saved(out).values()] == ["old"] * 3


def test_two_names_for_one_served_model_are_an_error(api, command, arguments, out, graded, no_workers):
    api.respond = lambda _: with_fields(model="only.gguf")
    outcome = command(*arguments, "vlm=openai:a,openai:b", "limit=4")
    assert (outcome.code, "are one model" in outcome.text, len(api.requests)) == (1, True, 5)
    assert graded(out).model.values.tolist() == ["openai:a"]
    assert command(*arguments, "vlm=openai:a", "label=warm", "generation.temperature=1", "limit=1").code == 0


@pytest.mark.parametrize(
    "response",
    [
        completion(None, finish="tool_calls", tool_calls=[{"function": call(A)}]),
        completion("", tool_calls=[{"function": call({"choice": "A"})}]),
        completion("", tool_calls=[{"function": call(json.dumps({"values": {"choice": "A"}}))}]),
        completion(None, finish="function_call", function_call=call(A)),
        completion(A + "<|im_end|>\n"),
        completion(A + "<end_of_turn><eos>"),
        completion(f"<think>So.</think>{A}<｜end▁of▁sentence｜>"),
    ],
)
def test_an_answer_in_another_wrapping_is_the_answer(api, ask, out, graded, response):
    api.respond = lambda _: response
    assert ask("limit=1", CHOICES).code == 0
    assert [final_text(line) for line in saved(out).values()] == [A]
    assert (graded(out).valid.item(), graded(out).mode.item()) == (1, "schema")


@pytest.mark.parametrize(
    "response",
    [
        with_fields(completion(""), error={"message": "Upstream fell over"}),
        with_fields(choices=[{"message": {"content": '{"cho'}, "error": {"code": 502}, "finish_reason": "stop"}]),
        completion("", error="Overloaded"),
        with_fields(completion(""), base_resp={"status_code": 1002, "status_msg": "Try later"}),
    ],
)
def test_an_error_in_a_body_of_status_200_is_no_wrong_answer(api, ask, out, graded, response):
    api.respond = lambda request: response if request.number else completion()
    assert ask("limit=2", "api.retries=0", CHOICES).code == 1
    assert (int(graded(out).errored.sum()), int(graded(out).correct.count())) == (1, 1)


def test_a_cut_off_as_status_400_is_truncated_and_billed_and_the_schema_stays(api, ask, out, graded):
    cut_off = error(400, "Could not finish the message because max_tokens or model output limit was reached.")
    api.respond = lambda request: cut_off if request.number < 2 else completion()
    priced = ("api.input_price=0", "api.output_price=1000", "generation.max_tokens=1000", "api.max_cost=2.5")
    assert "spending cap" in ask("limit=4", *priced).text
    assert len(api.requests) == 2
    assert ask("limit=4", "generation.max_tokens=1000").code == 0
    assert ["response_format" in request.body for request in api.requests] == [True] * 4
    assert (int(graded(out).truncated.sum()), graded(out).mode.item()) == (2, "schema")


@pytest.mark.parametrize(
    "refusal",
    [error(429, "Requests per minute exceeded"), error(402, "in_flight_budget_exhausted: add more credits")],
)
def test_a_passing_limit_pauses_every_request(api, ask, monkeypatch, refusal):
    monkeypatch.setattr(openai_backend, "_BACKOFF_SECONDS", 0.01)  # so a minute is 1.2 s
    api.respond = lambda request: refusal if 0 < request.time - api.requests[0].time < 1.2 else completion()
    assert ask("limit=24").code == 0
    assert len(api.requests) <= 24 + 8 + 3


@pytest.mark.parametrize(
    "refusal",
    [
        error(429, "Your project has exceeded its monthly spending cap."),
        error(429, "No.", code="organization_spend_limit_exceeded"),
        error(429, "No.", code="credit_balance_exhausted"),
        error(402, "This request requires more credits"),
    ],
)
def test_a_spending_limit_stops_the_run(api, ask, refusal):
    api.respond = lambda _: refusal
    assert ("spending limit" in ask().text, len(api.requests)) == (True, 1)


def test_the_timeout_bounds_a_reply_that_trickles_in(ask):
    def trickle():
        connection, _ = server.accept()
        with connection, pytest.raises(ConnectionError):
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 1000\r\n\r\n")
            for _ in range(1000):
                connection.sendall(b" ")
                time.sleep(0.05)

    with socket.create_server(("127.0.0.1", 0)) as server:
        (thread := threading.Thread(target=trickle)).start()
        url = f"api.base_url=http://127.0.0.1:{server.getsockname()[1]}/v1"
        assert "no whole reply within" in ask(url, "limit=1", "api.timeout=0.5", "api.retries=0").text
        thread.join()


def test_a_schema_that_the_server_ignores_is_in_the_mode(api, command, arguments, out, graded, no_workers):
    api.respond = lambda request: completion(f"```json\n{A}\n```" if request.number == 2 else A)
    assert "schema" in command(*arguments, "limit=3", CHOICES, report=True).text
    assert graded(out).mode.item() == "schema_ignored"


@pytest.mark.parametrize(
    ("settings", "detail"),
    [((), "high"), (("api.detail=low",), "low"), (("api.detail=auto",), None), (("stage=plates",), None)],
)
def test_the_images_detail(api, ask, settings, detail):
    assert ask("limit=1", *settings, *["plates.size=5"] * ("stage=plates" in settings)).code == 0
    assert api.requests[0].body["messages"][0]["content"][0]["image_url"].get("detail") == detail


def test_a_row_keeps_its_detail(api, ask):
    ask("limit=1", "api.detail=auto")
    assert (ask("limit=2").code, "detail" in json.dumps(api.requests[1].body)) == (0, False)
    assert "api.detail=auto, not high" in ask("limit=3", "api.detail=high").text


def test_a_mode_is_kept_to_or_refused(api, ask):
    assert (ask("generation.mode=options").code, api.requests) == (2, [])
    api.respond = lambda each: error(400, "No response_format") if "response_format" in each.body else completion()
    assert "has no generation.mode=constrained" in ask("generation.mode=constrained").text
    assert (ask("generation.mode=text", "limit=1").code, len(api.requests)) == (0, 2)
