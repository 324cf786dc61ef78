import gc
import os
import shutil
import signal
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest
from figure_checks import skip_rendering
from filelock import FileLock
from hypothesis import settings

from encoder_probe.cli import main

pytest_plugins = ["api_fixtures", "cube_fixtures", "manual_examples", "vlm_fixtures", "zarr_without_threads"]
ROOT = Path(__file__).parents[1]
settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")


os.environ["ZARR_THREADING__MAX_WORKERS"] = "1"  # for subprocesses: the cubes are tiny, so more threads only cost time
gc.set_threshold(50_000)  # as in __main__: walking the libraries' millions of objects again and again takes minutes


def pytest_configure(config):
    if config.getoption("numprocesses", None):  # a worker for each core, and NumPy and PyTorch would each take all
        os.environ["OMP_NUM_THREADS"] = "1"


def pytest_collection_finish():
    gc.freeze()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("hub"):  # so that `make test` downloads nothing
            item.add_marker("slow")
    items.sort(key=lambda item: not item.get_closest_marker("slurm"))  # they mostly wait, so they should not come last


@cache
def has_gpu():
    import torch

    return torch.cuda.is_available()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Hides any GPU from a test without the `gpu` mark: from its fixtures, and from the processes that it starts."""
    with pytest.MonkeyPatch.context() as patch:
        if has_gpu() and not item.get_closest_marker("gpu"):  # asked first, since the driver reads the variable once
            patch.setenv("CUDA_VISIBLE_DEVICES", "")
            patch.setattr("torch.cuda.is_available", lambda: False)
            patch.setattr("torch.cuda.device_count", lambda: 0)
        return (yield)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        absent("A CUDA build of torch, or a GPU,")
    if item.get_closest_marker("slurm"):
        path = f"{os.environ['PATH']}:/usr/sbin"
        if not all(shutil.which(name, path=path) for name in ("sbatch", "slurmctld", "slurmd", "munged")):
            absent("SLURM")


def absent(program):
    """CI installs these, so there their absence is a fault."""
    (pytest.fail if os.environ.get("REQUIRE_PROGRAMS") else pytest.skip)(f"{program} is not installed")


@pytest.fixture(scope="session", autouse=True)
def importable_toys():
    """Subprocesses, too, can name python:toy_encoders:…"""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(ROOT / "tests"), prepend=os.pathsep)
        yield


@pytest.fixture(scope="session")
def made_once(tmp_path_factory):
    """Gives a folder that `fill(folder)` fills once for all the workers of a run. Tests must not write into it."""
    root = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        root = root.parent

    def folder_of(name, fill):
        folder = root / name
        is_whole = root / f"{name}.whole"
        with FileLock(root / f"{name}.lock"):
            if not is_whole.exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                fill(folder)
                is_whole.touch()
        return folder

    return folder_of


@pytest.fixture
def reference():
    folder = ROOT.parent / "shared" / "reference"
    if not folder.is_dir():
        pytest.skip("the reference data is not beside the repository")
    return folder


@pytest.fixture(autouse=True)
def figures_only_for_a_browser(request):
    """Reports build all their figures, but render them only for a test that opens the page. Each stage has one."""
    with pytest.MonkeyPatch.context() as patch:
        if "browse" not in request.fixturenames:
            skip_rendering(patch)
        yield


def in_this_process(tasks, finish):
    for task in tasks:
        task.run_in_array()


@pytest.fixture
def no_workers():
    """Makes `command` run a sweep's tasks in this process. Each worker would spend seconds on importing torch."""


@dataclass
class Outcome:
    code: int
    text: str  # both streams
    out: str


@pytest.fixture
def command(capfd, request):
    """Runs the command line in this process. The slow report is built only on request."""
    handler = signal.getsignal(signal.SIGTERM)
    executor = in_this_process if "no_workers" in request.fixturenames else None

    def run(*arguments, report=False):
        arguments = [str(argument) for argument in arguments]
        if not report and "--cfg" not in arguments:
            arguments.insert(0, "report=false")
        capfd.readouterr()
        code = main.main(arguments, executor)
        out, err = capfd.readouterr()
        outcome = Outcome(code, out + err, out)
        assert "Traceback" not in outcome.text
        return outcome

    yield run
    signal.signal(signal.SIGTERM, handler)


@pytest.fixture(scope="session")
def chromium():
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium") or shutil.which("chromium-browser") or absent("Chromium")
    quiet = [
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--disable-quic",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=quiet)


@pytest.fixture
def browse(chromium):
    """Opens a report, and fails the test on any console error or request beyond the page itself."""
    page, faults = chromium.new_page(), []
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on(
        "request",
        lambda r: r.url.startswith("data:") or r.url.partition("#")[0].endswith("/index.html") or faults.append(r.url),
    )

    def open_report(out, view=""):
        page.goto(f"{(out / 'report' / 'index.html').as_uri()}#{view}")
        return page

    yield open_report
    page.close()
    assert faults == []
