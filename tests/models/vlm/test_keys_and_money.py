"""A key goes to its own server alone, and the cap holds whatever becomes of a request."""

import os
import signal
import subprocess
import sys
import threading
import time

import pytest
from api_fixtures import KEY, assert_no_key_under, error
from report_commands import commands_of

from encoder_probe.models.vlm.options import ApiOptions
from jobs.support.loopback_api import completion, serving

CAPPED = ("api.input_price=1000", "api.output_price=0", "api.max_cost=5")  # a request costs 1
OWN_KEY = "own-0123456789"


@pytest.fixture
def other(monkeypatch):
    monkeypatch.setenv("OWN_KEY", OWN_KEY)
    with serving(lambda _: completion("Yes")) as served:
        yield served


def keys(server):
    return {request.authorization.removeprefix("Bearer ") for request in server.requests}


@pytest.mark.parametrize(("settings", "key"), [((), "none"), (("judge.key_env=OWN_KEY",), OWN_KEY)])
def test_a_judges_server_gets_its_own_key_or_none(api, ask, other, plate_study, settings, key):
    plates = ("stage=plates", "plates.size=40", "limit=2", f"out={plate_study}", "judge.model=openai:judge")
    assert ask(*plates, f"judge.base_url={other.url}", *settings).code == 0
    assert (keys(api), keys(other)) == ({KEY}, {key})
    assert ask(*plates, "judge.key_env=OWN_KEY").code == 2


def test_a_redirect_to_another_server_drops_the_key(api, ask, other):
    api.respond = lambda _: (307, {"Location": f"{other.url}/chat/completions"}, b"")
    assert (ask("limit=1").code, keys(other)) == (0, {""})


def test_the_reports_commands_keep_the_keys_the_prices_and_the_caps(api, other, command, plate_study, no_workers):
    own = ["api.key_env=OWN_KEY", "api.input_price=1", "api.output_price=2", "api.max_cost=3"]
    own += ["judge.key_env=OPENAI_API_KEY", "judge.input_price=4", "judge.output_price=5", "judge.max_cost=6"]
    servers = ("vlm=openai:a", f"api.base_url={other.url}", "judge.model=openai:b", f"judge.base_url={api.url}")
    command("stage=plates", "plates.size=40", "limit=2", *servers, *own, f"out={plate_study}", report=True)
    (again,) = commands_of(plate_study)
    assert set(own) <= {each.removesuffix(".0") for each in again}
    assert command(*again, f"out={plate_study.with_name('again')}").code == 0
    assert (len(other.requests), keys(other), keys(api)) == (4, {OWN_KEY}, {KEY})
    assert_no_key_under(plate_study)


def cut_off_body(_):
    return 200, {"Content-Length": "500", "Connection": "close"}, b'{"choices": ['


def too_late(_):
    time.sleep(0.5)
    return completion()


@pytest.mark.parametrize("answered", [0, 1])
@pytest.mark.parametrize("fault", [cut_off_body, too_late, lambda _: (504, {}, b""), lambda _: (200, {}, b"<html>")])
def test_requests_that_may_be_billed_count_toward_the_cap(api, ask, fault, answered):
    api.respond = lambda request: completion() if request.number < answered else fault(request)
    for _ in range(2):
        assert "spending cap" in ask("api.timeout=0.3", *CAPPED).text
    assert 3 <= len(api.requests) <= 5


def test_requests_that_were_refused_cost_nothing(api, ask):
    api.respond = lambda request: (503, {}, b"") if request.number < 3 else completion()
    assert ("spending cap" in ask(*CAPPED).text, len(api.requests)) == (True, 3 + 5)


def test_requests_in_flight_at_a_kill_count_toward_the_cap(api, ask, arguments):
    all_sent, killed = threading.Event(), threading.Event()

    def hold(request):
        if request.number == 4:
            all_sent.set()
        if request.number:
            killed.wait(200)
        return completion()

    api.respond = hold
    words = [sys.executable, "-m", "encoder_probe", *arguments, *CAPPED]
    process = subprocess.Popen(words, stdout=subprocess.PIPE, start_new_session=True)
    assert all_sent.wait(200)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    killed.set()
    assert ("4 unanswered requests" in ask(*CAPPED).text, len(api.requests)) == (True, 5)


def test_openais_key_goes_to_no_other_server_unless_it_is_named(api, ask, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL")
    api.respond = lambda request: completion() if KEY in request.authorization else error(401, "no key")
    outcome = ask("limit=1")
    assert (outcome.code, "api.key_env" in outcome.text, keys(api)) == (1, True, {"none"})
    assert ask("limit=1", "api.key_env=OPENAI_API_KEY").code == 0


@pytest.mark.parametrize(
    ("url", "variable"), [(None, "OPENAI_API_KEY"), ("https://api.openai.com.example/v1", None)], ids=str
)
def test_openai_itself_gets_the_key(monkeypatch, url, variable):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    assert ApiOptions.parse({"base_url": url}).key_env == variable


@pytest.fixture
def no_proxy_unset(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.mark.parametrize(
    ("name", "value"), [("http_proxy", "{}"), ("ALL_PROXY", "socks5://127.0.0.1:9"), ("SSL_CERT_FILE", "absent.pem")]
)
def test_a_local_server_is_asked_directly(api, ask, other, no_proxy_unset, monkeypatch, name, value):
    monkeypatch.setenv(name, value.format(other.url.removesuffix("/v1")))
    assert (ask("limit=1").code, len(api.requests), other.requests) == (0, 1, [])


def test_a_failure_through_a_proxy_names_it_without_its_password(ask, other, no_proxy_unset, monkeypatch):
    proxy = other.url.removesuffix("/v1")
    monkeypatch.setenv("http_proxy", proxy.replace("//", "//me:secret@"))
    other.respond = lambda _: error(503, "down")
    text = ask("limit=1", "api.retries=0", "api.base_url=http://models.invalid/v1").text
    assert (f"through the proxy {proxy}" in text, "secret" in text, keys(other)) == (True, False, {"none"})


def test_missing_certificates_are_named(api, ask, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", "absent.pem")
    outcome = ask("limit=1", f"api.base_url={api.url.replace('http', 'https')}")
    assert (outcome.code, "$SSL_CERT_FILE=absent.pem" in outcome.text) == (1, True)


@pytest.mark.parametrize("status", [301, 302])
def test_a_redirect_that_would_lose_the_question_is_named(api, ask, other, status):
    api.respond = lambda _: (status, {"Location": f"{other.url}/chat/completions"}, b"")
    outcome = ask("limit=1")
    assert (outcome.code, f"redirects to {other.url}" in outcome.text) == (1, True)


@pytest.mark.parametrize("slash", ["\\/", "\\u002f", "%2F", "&#x2F;"])
def test_a_key_that_is_echoed_with_escapes_is_not_stored(api, ask, out, monkeypatch, slash):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-first/second-half")
    api.respond = lambda _: (500, {}, f'{{"error": "bad sk-first{slash}second-half"}}'.encode())
    text = ask("limit=1", "api.retries=0").text
    stored = b"".join(path.read_bytes() for path in out.rglob("*") if path.is_file())
    assert (b"bad [key]" in stored, b"second-half" in stored, "second-half" in text) == (True, False, False)
