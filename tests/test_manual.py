"""The manual's reference pages, commands and links are true."""

import json
import re
import shlex
from fnmatch import fnmatchcase
from pathlib import Path

import pytest
import xarray as xr
import yaml

import encoder_probe
from encoder_probe import extend, report
from encoder_probe.cli.main import all_fields
from encoder_probe.experiments import STAGES
from encoder_probe.store.schema import with_plain_text

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*/*.md"))]


def rows(text):
    """The names in the first column of its tables, each with the second column."""
    found = re.findall(r"^\| (`.*?) \|(.*?)\|", text, re.MULTILINE)
    return {name: second.strip() for first, second in found for name in re.findall("`(.*?)`", first)}


def test_every_setting_is_listed_with_its_default():
    listed = rows((ROOT / "docs/reference/settings.md").read_text())
    defaults = {key: json.loads(json.dumps(field.default, default=str)) for key, field in all_fields().items()}
    assert {key: yaml.safe_load(default.strip("`")) for key, default in listed.items()} == defaults


@pytest.mark.slow
@pytest.mark.parametrize("stage", STAGES)
def test_every_variable_of_a_cube_is_listed_with_its_dimensions(stage_cubes, stage):
    parts = dict(
        re.findall(r"^## (.*?)\n(.*?)(?=^## |\Z)", (ROOT / "docs/reference/cubes.md").read_text(), re.M | re.S)
    )
    cube, own = stage_cubes[stage], rows(next(text for title, text in parts.items() if stage in title))
    common = (
        "Every cube of encoders" if "encoder" in cube.dims else "Every cube of questions" * ("question" in cube.dims)
    )
    listed = own | {name: dims for name, dims in rows(parts.get(common, "")).items() if name not in own}
    for name in set(cube.variables) - set(cube.dims):
        plain = name.removeprefix("mirror_") if "mirror_*" in listed else name
        dims = next((dims for pattern, dims in listed.items() if fnmatchcase(plain, pattern)), "not listed")
        assert (name, dims.rstrip(" †")) == (name, ", ".join(cube[name].dims))
    always = [pattern for pattern, dims in own.items() if "†" not in dims]
    assert [each for each in always if not any(fnmatchcase(name, each) for name in cube.variables)] == []


@pytest.mark.slow
@pytest.mark.parametrize("stage", STAGES)
def test_a_cube_is_as_its_schema_says_and_goes_through_netcdf(stage_cubes, stage, tmp_path):
    cube, described = stage_cubes[stage], STAGES[stage].schema.variables
    assert cube.attrs["stage"] == stage
    for name, variable in cube.variables.items():
        assert (name, variable.dims) == (name, tuple(dim for dim in described[name].dims if dim != "reference"))
        assert variable.attrs == {"long_name": described[name].long_name, "units": described[name].units}
    report.write_netcdf(cube, tmp_path / "cube.nc")
    again = xr.load_dataset(tmp_path / "cube.nc")
    xr.testing.assert_equal(again, with_plain_text(cube.load()))
    assert json.loads(again.protocol) == cube.protocol


def test_no_version_of_ours_stands_outside_the_changelog_and_the_upgrades():
    code = [path for path in ROOT.glob("encoder_probe/**/*.py") if path.name != "upgrade.py"]
    for path in (*PAGES, *code):
        assert (
            re.findall(r"(?i)(?:before|since|release|(?:rows?|study|studies) from) 0\.\d\b", path.read_text()) == []
        ), path


def test_every_public_name_is_in_the_manual():
    text = (
        (ROOT / "docs/guides/python.md").read_text()
        + (ROOT / "docs/guides/report.md").read_text()
        + (ROOT / "docs/guides/extending.md").read_text()
    )
    assert [
        name
        for name in (*encoder_probe.__all__, *extend.__all__, *report.__all__)
        if not re.search(rf"[`.]{name}\b", text)
    ] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere_and_commands_have_known_settings(page, command, own_code):
    text = page.read_text()
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / name if name else page
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else []
        anchors = [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
        assert (name, anchor, target.exists() and (not anchor or anchor in anchors)) == (name, anchor, True)
    for line in re.findall(r"^python -m encoder_probe (.*)", text.replace("\\\n", ""), re.M):
        if "--help" not in (arguments := shlex.split(line, comments=True)):
            assert command("--cfg", "job", *arguments).code == 0, line


@pytest.mark.slow
def test_the_tutorial_ends_in_a_figure(command, no_workers, tmp_path, monkeypatch):
    """With colour spaces in place of its encoders, and fewer samples."""
    text = (ROOT / "docs/guides/tutorial.md").read_text().replace(" weights=untrained", "")
    text = text.replace("timm:resnet18.a1_in1k", "baseline:srgb").replace("hf:facebook/dinov2-small", "baseline:oklab")
    monkeypatch.chdir(tmp_path)
    for line in re.findall(r"^python -m encoder_probe (.*)", text, re.M):
        assert command(*shlex.split(line), "protocol.samples=20").code == 0
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.S)), {})
    assert (tmp_path / "ranking.pdf").read_bytes().startswith(b"%PDF")


def test_the_citation_file_has_this_version():
    version = re.search(r'^version = "(.*)"', (ROOT / "pyproject.toml").read_text(), re.M)[1]
    assert yaml.safe_load((ROOT / "CITATION.cff").read_text())["version"] == version
