import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
def test_the_wheel_has_every_file_and_runs_from_another_folder(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for name in ("encoder_probe", "conf"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    expected = {str(path.relative_to(source)) for path in source.glob("*/**/*") if path.is_file()}
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", source], check=True, capture_output=True
    )
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        assert {name.replace("encoder_probe/conf/", "conf/") for name in wheel.namelist()} >= expected
        wheel.extractall(site)

    script = (
        "import sys, encoder_probe.cli.main, encoder_probe.conf\n"
        f"assert encoder_probe.conf.__file__.startswith({str(site)!r})\n"
        "sys.exit(encoder_probe.cli.main.main(['+sweep=quick', 'encoder=baseline:srgb', 'protocol.hues=[0]']))"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)}, check=True)
    assert (tmp_path / "outputs" / "quick" / "report" / "index.html").exists()
