import doctest
import shutil

import pytest

import encoder_probe
from encoder_probe import extend, report
from encoder_probe.vlm import colorbench

MODULES = (encoder_probe, extend, report, colorbench)
PUBLIC = {name: getattr(module, name) for module in MODULES for name in module.__all__}
NEED_A_STUDY = [name for name, each in PUBLIC.items() if "outputs/study" in each.__doc__]


def run_example(name):
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, {}, name, None, 0)
    assert any(name.lower() in each.source.lower() for each in example.examples)
    assert any(each.want for each in example.examples)
    assert doctest.DocTestRunner().run(example)[:2] == (0, len(example.examples))  # none fails, and none is skipped


@pytest.mark.parametrize("name", [name for name in PUBLIC if name not in NEED_A_STUDY])
def test_a_public_name_has_an_example_that_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_example(name)


@pytest.mark.slow
@pytest.mark.parametrize("name", NEED_A_STUDY)
def test_an_example_runs_on_a_study_with_every_stage(name, whole_study, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(whole_study, "outputs/study")
    run_example(name)
