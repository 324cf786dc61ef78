"""Both submission routes, through a real one-node SLURM."""

import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
import xarray as xr
from toy_encoders import SMALL

from encoder_probe.store.cubes import open_cube

pytestmark = [pytest.mark.slurm, pytest.mark.slow]
SCRIPTS = Path(__file__).parents[2] / "slurm"
ENCODERS = "encoder=python:toy_encoders:gated,python:toy_encoders:broken,baseline:cielab"
SETTINGS = (ENCODERS, *SMALL, "solver=exact", "batch_size=8", "checkpoint_seconds=0")


@pytest.fixture(scope="module", autouse=True)
def cluster():
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLURM_CONF", f"{folder}/slurm.conf")
        patch.setenv("MAX_ARRAY_SIZE", "2")
        patch.setenv("PYTHON", sys.executable)
        try:
            subprocess.run([SCRIPTS / "test_cluster.sh", "start", folder], check=True)
            yield
        finally:
            subprocess.run([SCRIPTS / "test_cluster.sh", "stop", folder], check=True)


def slurm(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def wait_for(condition):
    deadline = time.monotonic() + 400
    while not condition():
        assert time.monotonic() < deadline, slurm("squeue")
        time.sleep(0.3)


def submit(route, out, encoders=ENCODERS, *more):
    if route == "submitit":
        start = [sys.executable, "-m", "encoder_probe", "+cluster=slurm", "hydra.launcher.partition=main"]
    else:
        start = [SCRIPTS / "submit.sh", "--partition=main"]
    return subprocess.Popen(
        [*start, encoders, *SETTINGS[1:], *more, f"out={out}"],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def gated_task():
    return re.search(r"^\d+_0$", slurm("squeue", "--noheader", "--array", "--format=%i"), re.MULTILINE)[0]


@pytest.mark.parametrize("route", ["submitit", "sbatch"])
def test_a_requeued_array_gives_the_cube_of_a_local_run(route, command, tmp_path, monkeypatch):
    gate, out = tmp_path / "gate", tmp_path / "on cluster"
    monkeypatch.setenv("TOY_GATE", str(gate))
    monkeypatch.chdir(tmp_path)
    for index in range(3):
        command(*SETTINGS, f"array_task={index}", f"out={tmp_path / 'local'}")
    command("stage=collect", f"out={tmp_path / 'local'}")
    gate.touch()
    process = submit(route, out)

    def requeue(how):
        wait_for(lambda: gate.with_suffix(".reached").exists() or process.poll() not in (None, 0))
        assert "running  python:toy_encoders:gated" in command("stage=status", f"out={out}").text, process.communicate()
        task = gated_task()
        assert "done     baseline:cielab" in command("stage=status", f"out={out}").text
        assert "gpu:a100:1" in slurm("scontrol", "show", "job", task)
        slurm(*how, task)
        wait_for(lambda: "JobState=PENDING" in slurm("scontrol", "show", "job", task))
        gate.with_suffix(".reached").unlink()

    requeue(["scontrol", "requeue"])
    # This is the warning that SLURM sends before a time limit. It must end in a requeue too.
    requeue(["scancel", "--signal=USR2"] if route == "submitit" else ["scancel", "--batch", "--signal=USR1"])
    gate.unlink()
    output = process.communicate(timeout=400)[0]
    wait_for(lambda: not slurm("squeue", "--noheader"))

    assert process.returncode == (1 if route == "submitit" else 0), output
    assert "Traceback" not in output
    xr.testing.assert_identical(open_cube(out / "thresholds.zarr"), open_cube(tmp_path / "local" / "thresholds.zarr"))
    assert (out / "report" / "index.html").exists()
    assert "resuming" in "".join(path.read_text() for path in (out / "logs").rglob("*.out"))
    status = command("stage=status", f"out={out}").text
    assert "2 done, 0 running, 1 failed, 0 missing" in status
    assert "upside down" in status
    assert not list((out / "logs").rglob("*_2[._]*"))  # the baseline had no task


@pytest.mark.parametrize(
    ("stage", "toy", "own"),
    [
        ("discrimination", "gated", ("discrimination.hues=[0,180]", "discrimination.directions=3")),
        ("spatial", "gated", ("spatial.tests=[gabor_yv,matching]",)),
        ("words", "gated", ()),
        ("card", "gated", ()),
        ("roundtrip", "gated_tinting", ("roundtrip.steps=7",)),
    ],
)
@pytest.mark.usefixtures("no_workers")
def test_a_requeued_task_of_any_stage_gives_the_cube_of_a_local_run(stage, toy, own, command, tmp_path, monkeypatch):
    gate, out = tmp_path / "gate", tmp_path / "cluster"
    monkeypatch.setenv("TOY_GATE", str(gate))
    monkeypatch.setenv("TOY_GATE_AFTER", "300")
    settings = (f"stage={stage}", f"encoder=python:toy_encoders:{toy}", *own, "input_size=16", "device=cpu")
    settings += ("batch_size=32", "checkpoint_seconds=0", "report=false")
    assert command(*settings, f"out={tmp_path / 'local'}").code == 0
    gate.touch()
    start = [sys.executable, "-m", "encoder_probe", "+cluster=slurm", *settings, f"out={out}"]
    process = subprocess.Popen(start, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    wait_for(lambda: gate.with_suffix(".reached").exists() or process.poll() is not None)
    task = slurm("squeue", "--noheader", "--array", "--format=%i").strip()
    slurm("scontrol", "requeue", task)
    wait_for(lambda: "JobState=PENDING" in slurm("scontrol", "show", "job", task))
    gate.unlink()
    output = process.communicate(timeout=400)[0]

    assert process.returncode == 0, output
    assert "resuming" in "".join(path.read_text() for path in (out / "logs").rglob("*.out"))
    assert "Submitted 1 tasks" in output
    cubes = list((tmp_path / "local").glob("*.zarr"))
    assert len(cubes) == (5 if stage == "card" else 1)
    for local in cubes:
        on_cluster, expected = open_cube(out / local.name), open_cube(local)
        assert on_cluster.attrs == expected.attrs
        # A resumed run has other batches, and some CPUs round those differently.
        xr.testing.assert_allclose(on_cluster, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.usefixtures("own_code")
def test_the_manuals_experiment_runs_as_an_array(command, tmp_path):
    settings = (
        "stage=python:greys:STAGE",
        "encoder=python:toy_encoders:smooth,python:toy_encoders:other",
        "device=cpu",
    )
    launcher = ("+cluster=slurm", "hydra.launcher.timeout_min=7", "hydra.launcher.comment=toy")
    outcome = command(*settings, *launcher, f"out={tmp_path}", report=True)
    assert outcome.code == 0, outcome.text
    job = slurm("scontrol", "show", "job", re.search(r"2 tasks as job (\d+)", outcome.text)[1])
    assert (job.count("TimeLimit=00:07:00"), job.count("Comment=toy")) == (2, 2)
    assert open_cube(tmp_path / "greys.zarr").length.shape == (2, 8)
    assert "Greys" in (tmp_path / "report" / "index.html").read_text()  # built by the last task


def test_robustness_as_an_array_gives_the_cube_of_a_local_run(command, tmp_path):
    settings = ("stage=robustness", "robustness.scenes=[flat,disc]", "encoder=python:toy_encoders:layered", *SMALL)
    outcome = command(*settings, "+cluster=slurm", f"out={tmp_path}")
    assert (outcome.code, "2 tasks as job" in outcome.text) == (0, True), outcome.text
    assert command(*settings, f"out={tmp_path / 'local'}").code == 0
    xr.testing.assert_identical(*(open_cube(out / "robustness.zarr") for out in (tmp_path, tmp_path / "local")))


def test_the_doctor_tries_the_request_and_submits_nothing(command, tmp_path, monkeypatch):
    monkeypatch.setattr("encoder_probe.experiments.thresholds.self_test.self_test", lambda options: iter(()))
    settings = ("stage=doctor", "+cluster=slurm", "device=cuda", f"out={tmp_path}")
    accepted, refused = (command(*settings, f"hydra.launcher.gres=gpu:{kind}:1") for kind in ("a100", "h100"))
    assert (accepted.code, refused.code) == (0, 2)
    assert re.search("would accept .*--gres=gpu:a100:1", accepted.text)
    assert re.search("SLURM refuses .*--gres=gpu:h100:1", refused.text)
    for setting in ("hydra.launcher.gpus_per_node=9", "+hydra.launcher.additional_parameters.constraint=none_has_it"):
        assert command(*settings, setting).code == 2
    assert not slurm("squeue", "--noheader")


@pytest.mark.parametrize("route", ["submitit", "sbatch"])
def test_more_tasks_than_an_array_holds_are_submitted_from_inside_a_job(route, tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "100")  # srun refuses it beside the job's own --mem
    encoders = [f"python:toy_encoders:{name}" for name in ("smooth", "other", "layered")]
    process = submit(route, tmp_path, f"encoder={','.join(encoders)}", "report=false")
    output = process.communicate(timeout=400)[0]
    wait_for(lambda: not slurm("squeue", "--noheader"))
    assert (process.returncode, len(re.findall("tasks as job|Array job", output))) == (0, 2), output
    assert set(open_cube(tmp_path / "thresholds.zarr").encoder.values) == set(encoders)


def test_a_refused_submission_is_one_message(command, tmp_path):
    outcome = command("+cluster=slurm", "hydra.launcher.partition=nowhere", *SETTINGS, f"out={tmp_path}")
    assert outcome.code == 2
    assert "invalid partition" in outcome.text.lower()
