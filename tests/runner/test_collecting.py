from encoder_probe.store import cubes

CELL = ("protocol.hues=0", "protocol.chromas=5", "protocol.samples=20")


def test_a_model_that_finishes_during_a_collect_is_in_the_cube(command, tmp_path, monkeypatch):
    settings, write = ("encoder=baseline:srgb,baseline:cielab", *CELL, f"out={tmp_path}"), cubes.write_cube

    def overtaken(*arguments):
        monkeypatch.setattr(cubes, "write_cube", write)
        assert command(*settings, "array_task=1").code == 0
        write(*arguments)

    assert command(*settings, "array_task=0").code == 0
    monkeypatch.setattr(cubes, "write_cube", overtaken)
    assert command("stage=collect", f"out={tmp_path}").code == 0
    assert cubes.open_cube(tmp_path / "thresholds.zarr").encoder.size == 2
