import json
import os
import subprocess
import sys

import pytest
import xarray as xr
from toy_encoders import SMALL

from encoder_probe import ProbeError, probe
from encoder_probe.experiments import STAGES
from encoder_probe.models.encoders import registry
from encoder_probe.store.cubes import open_cube

SRGB = "encoder=baseline:srgb"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Name what to measure"),
        (["encoder=resnet18"], "Did you mean timm:resnet18.a1_in1k"),
        (["encoder=baseline:cielba"], "Did you mean cielab"),
        (["encoder=python:only_a_module"], "python:MODULE:FACTORY"),
        ([SRGB, "protocol.hues=[]"], "protocol.hues is empty"),
        ([SRGB, "protocol.hues=[0,360]"], "same value twice"),
        ([SRGB, "protocol.hues=[nan]"], "protocol.hues must be a number"),
        ([SRGB, "protocol.hues=0,20"], "Write a list in brackets"),
        ([SRGB, "protocol.chromas=[-5]"], "protocol.chromas must be a number from 0"),
        ([SRGB, "protocol.samples=501"], "is odd"),
        ([SRGB, "protocol.samples=1000000000"], "from 2 to 20000"),
        ([SRGB, "protocol.samples=20000", f"protocol.hues={list(range(100))}"], "past the limit"),
        ([SRGB, "protocol.threshold=0"], "protocol.threshold must be"),
        ([SRGB, "protocol.bits=16"], "not one of float, 8"),
        ([SRGB, "protocol=unifrom"], "choose from balanced, published, uniform"),
        ([SRGB, "protocol=null"], "each take a name"),
        ([SRGB, "samples=10"], "Did you mean protocol.samples"),
        ([SRGB, "+solvr=exact"], "Did you mean solver"),
        ([SRGB, "+protocol.hue=3"], "Did you mean hues"),
        ([SRGB, "solver=fast"], "not one of auto, adaptive, exact"),
        ([SRGB, "batch_size=0"], "batch_size must be"),
        ([SRGB, "array_task=1"], "from 0 to 0"),
        ([SRGB, "hydra.launcher.partition=gpu"], "+cluster=slurm missing"),
        (["encoder=timm:resnet18", "input_size=[64,auto]"], "must list sizes in pixels"),
        (["sweep=all"], "with a plus sign"),
        (["+sweep=every"], "choose from"),
        (["encoder"], "Write KEY=VALUE"),
        ([SRGB, "stage=human", "human=null"], "human is a group of settings"),
        ([SRGB, "trust_remote_code=1"], "trust_remote_code must be true or false"),
        ([SRGB, "protocol.samples=true"], "protocol.samples must be a whole number"),
        ([SRGB, "stage=confusions", "confusions.steps=2"], "neighbours must be below 8"),
        (["stage=plates", "judge.model=baseline:oracle"], "Unknown judge.model"),
        (["stage=plates", "judge.max_cost=1"], "judge: costs and max_cost need both"),
        (["stage=reprot"], "Did you mean report"),
        (["stage=report"], "holds no study"),
        (["stage=status"], "holds no study"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(command, tmp_path, arguments, message):
    outcome = command(*arguments, f"out={tmp_path / 'out'}")
    assert outcome.code == 2
    assert message in outcome.text
    assert outcome.text.count("\n") == 1
    assert not list(tmp_path.iterdir())


def test_a_deleted_setting_takes_its_default(command, tmp_path):
    outcome = command(SRGB, *SMALL, "~solver", "~stage", "~redo", "~protocol.seed", "~human", f"out={tmp_path}")
    assert outcome.code == 0
    assert open_cube(tmp_path / "thresholds.zarr").protocol["seed"] == 0


@pytest.mark.parametrize("stage", STAGES)
def test_any_value_of_any_setting_is_parsed_or_refused_by_its_key(stage):
    settings, refused = STAGES[stage].settings, 0
    for key in settings.dotted_fields():
        for value in (None, "", "text", -1, 0.5, float("nan"), True, [], [None], [[1]], {}, {"a": 1}):
            group, _, name = key.rpartition(".")
            try:
                settings.parse({group: {name: value}} if group else {name: value})
            except ProbeError as error:
                refused += 1
                assert name in str(error) or f"Cannot read {value}" in str(error), (key, value)
    assert refused > 7 * len(settings.dotted_fields())


@pytest.mark.parametrize("key", ["protocol", "api", "api.extra_body", "processor", "hydra", "hydra.launcher", "out"])
@pytest.mark.parametrize("form", ["{}=null", "{}=3", "~{}"])
def test_a_whole_group_can_be_set_or_deleted_without_a_traceback(command, tmp_path, monkeypatch, key, form):
    monkeypatch.chdir(tmp_path)
    assert command(SRGB, "protocol.hues=[0]", form.format(key), "--plan").code in (0, 2)


def test_sweep_all_is_the_roster_and_the_baselines_solved_exactly(command, tmp_path):
    lines = command("+sweep=all", "--plan", f"out={tmp_path}").out.splitlines()[1:]
    assert [line.split()[1] for line in lines] == registry.BASELINE_LABELS + registry.roster()
    assert "solver: exact" in command("+sweep=all", "--cfg", "job").text


def test_baselines_are_measured_before_an_array_and_get_no_task(command, tmp_path):
    settings = ("encoder=baseline:srgb,timm:resnet18", "device=cuda", "protocol.hues=[0]", f"out={tmp_path}")
    plan = [sys.executable, "-m", "encoder_probe", "--plan", "--baselines-here", *settings]
    lines = subprocess.run(plan, capture_output=True, text=True, check=True).stdout.splitlines()
    assert lines == [str(tmp_path / "logs"), "1 timm:resnet18"]
    assert "done     baseline:srgb" in command("stage=status", f"out={tmp_path}").text


@pytest.mark.slow
def test_a_failing_or_crashing_encoder_does_not_stop_the_others(command, tmp_path):
    names = ",".join(f"python:toy_encoders:{name}" for name in ("broken", "smooth", "crashing"))
    outcome = command("-m", f"encoder={names},baseline:constant", *SMALL, f"out={tmp_path}", report=True)
    assert outcome.code == 1
    status = command("stage=status", "encoder=baseline:oklab", f"out={tmp_path}").text
    for text in (outcome.text, status):
        assert "toy_encoders:broken: ValueError: the checkpoint is [bold]upside down" in text
        assert "toy_encoders:crashing: Its process was killed by SIGKILL" in text
    assert "2 done, 0 running, 2 failed, 1 missing" in status
    for shown in (
        "chance",
        "ceiling",
        "CIELAB distance",
        str(tmp_path / "thresholds.zarr"),
        "report/index.html",
    ):
        assert shown in outcome.text
    assert "Partial run: 2 not finished" in (tmp_path / "report" / "index.html").read_text()

    assert xr.open_zarr(tmp_path / "thresholds.zarr").miou.sel(encoder="baseline:constant") == pytest.approx(1 / 3)
    direct = probe("python:toy_encoders:smooth", hues=[0, 200], chromas=[5, 80], samples=60, input_size=4, device="cpu")
    xr.testing.assert_identical(open_cube(tmp_path / "thresholds.zarr").sel(encoder=direct.encoder), direct)


def test_a_folder_with_another_protocol_or_format_is_left_alone(command, tmp_path):
    assert command(SRGB, *SMALL, "array_task=0", f"out={tmp_path}").code == 0
    before = contents(tmp_path)
    outcome = command(SRGB, *SMALL, "protocol.seed=1", f"out={tmp_path}")
    assert (outcome.code, contents(tmp_path)) == (2, before)
    assert "another protocol: seed is 0 there, not 1" in outcome.text
    settings = tmp_path / "parts" / "thresholds" / "settings.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"format_version": 99}))
    assert "newer encoder_probe" in command("stage=collect", f"out={tmp_path}").text


def test_a_sweep_over_settings_gives_each_its_own_study(command, tmp_path):
    assert command(SRGB, *SMALL, "protocol.seed=1,2", f"out={tmp_path}/seed${{protocol.seed}}").code == 0
    assert [open_cube(tmp_path / f"seed{seed}" / "thresholds.zarr").protocol["seed"] for seed in (1, 2)] == [
        1,
        2,
    ]


def test_help_status_collect_and_report_never_import_torch(command, tmp_path):
    command(SRGB, *SMALL, "array_task=0", f"out={tmp_path}")
    script = (
        "import sys; from encoder_probe.cli import main as cli\n"
        "assert 'protocol.hues' in cli._help([])\n"
        "assert not {'pandas', 'scipy', 'hydra', 'rich'} & set(sys.modules)\n"
        "assert [cli.main([f'stage={s}', 'out=.']) for s in ('status', 'collect', 'wrong')] == [0, 0, 2]\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert (tmp_path / "report" / "index.html").exists()


@pytest.mark.parametrize("encoding", ["latin-1", "ascii"])
def test_a_terminal_without_unicode_gets_all_the_output(tmp_path, encoding):
    run = [sys.executable, "-m", "encoder_probe", SRGB, *SMALL, "label='色 Δ'", "report=false", f"out={tmp_path}"]
    outcome = subprocess.run(run, capture_output=True, env=os.environ | {"PYTHONIOENCODING": encoding})
    assert (outcome.returncode, outcome.stderr) == (0, b"")
    assert rb"\u8272 \u0394" in outcome.stdout


def test_help_is_for_the_stage_that_is_named_and_a_plan_tells_the_work(command, tmp_path):
    assert "how far does an autoencoder move colours?" in command("--help").text
    own = command("stage=roundtrip", "--help").text
    assert [key in own for key in ("roundtrip.trips", "protocol.scene", "protocol.hues", "vlm")] == [True] * 2 + [
        False
    ] * 2
    assert command("--version").text.startswith("encoder_probe 0.")
    assert "55 models and 6 baselines to run" in (plan := command("+sweep=all", "--plan", f"out={tmp_path}").text)
    assert "36,072 forward passes each" in plan
