"""`stage=fetch` and offline use, against a stand-in for the hub on loopback."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import timm
import xarray as xr

COMMIT = "a" * 40

# A worker would collect its garbage after each of the 55 models.
WITHOUT_WORKERS = """
import sys
from conftest import in_this_process
from encoder_probe.cli.main import main
sys.exit(main(sys.argv[1:], in_this_process))
"""


def serve(folder):
    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = 200, {"X-Repo-Commit": COMMIT}, b""
            if "/lab/gated" in self.path:
                status, headers = 403, {"X-Error-Code": "GatedRepo"}
            elif "/lab/misfit" in self.path and "config.json" in self.path:
                body = (folder / "config.json").read_bytes().replace(b"test_vit", b"test_resnet")
            elif "/lab/tiny" not in self.path and "/lab/misfit" not in self.path:
                status, headers = 404, {"X-Error-Code": "RepoNotFound"}
            elif "/tree/" in self.path:
                files = [{"type": "file", "path": p.name, "size": 1, "oid": "0"} for p in folder.iterdir()]
                body = json.dumps(files).encode()
            else:
                body = (folder / self.path.rsplit("/", 1)[1]).read_bytes()
            self.send_response(status)
            for key, value in (
                headers | {"ETag": hashlib.sha256(body).hexdigest(), "Content-Length": len(body)}
            ).items():
                self.send_header(key, str(value))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


@pytest.mark.slow
def test_fetch_reports_each_model_and_then_the_sweep_needs_no_network(tmp_path):
    timm.models._hub.save_for_hf(timm.create_model("test_vit.r160_in1k"), tmp_path / "hub", safe_serialization=True)
    server = serve(tmp_path / "hub")
    environment = os.environ | {
        "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
        "HF_HOME": str(tmp_path / "cache"),
    }
    environment = {key: value for key, value in environment.items() if key not in ("HF_TOKEN", "HF_HUB_OFFLINE")}

    def run(*arguments, start=("-m", "encoder_probe"), **variables):
        command = [sys.executable, *start, *arguments]
        done = subprocess.run(command, env=environment | variables, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 1
        assert "Traceback" not in done.stderr
        return done.stdout + done.stderr

    text = run("stage=fetch", "encoder=timm:lab/tiny,timm:lab/gated,timm:lab/absent,timm:lab/misfit")
    server.shutdown()
    server.server_close()
    for line in (
        "ready    timm:lab/tiny",
        "lab/gated: Weights gated",
        "lab/absent: Weights missing",
        "failed   timm:lab/misfit",
        "1 of 4 ready",
    ):
        assert line in text

    cell = ("protocol.hues=[0]", "protocol.chromas=[5]")
    text = run("+sweep=all", *cell, "protocol.samples=8", start=("-c", WITHOUT_WORKERS), HF_HUB_OFFLINE="1")
    assert text.partition("Not finished")[2].count("Weights not in the cache") == 55
    text = run("encoder=timm:lab/tiny,timm:lab/gated", *cell, "out=o")
    assert "lab/gated: Weights unreachable" in text
    assert xr.open_zarr(tmp_path / "o" / "thresholds.zarr").revision.values.tolist() == [COMMIT]


def test_a_cached_half_precision_file_stands_only_where_the_hub_has_no_other(tmp_path):
    (tmp_path / "hub").mkdir()
    for name in ("config.json", "pytorch_model.bin", "pytorch_model.fp16.bin"):
        (tmp_path / "hub" / name).write_text(json.dumps(name))
    server = serve(tmp_path / "hub")
    environment = {key: value for key, value in os.environ.items() if key not in ("HF_TOKEN", "HF_HUB_OFFLINE")}
    environment["HF_ENDPOINT"] = f"http://127.0.0.1:{server.server_port}"
    locate = "from encoder_probe.models.weights import files, hub\n"
    locate += "print(hub.locate('lab/tiny', files.TRANSFORMERS_WEIGHTS).weights.name)"

    def run(program, cache, **variables):
        variables = environment | {"HF_HOME": str(tmp_path / cache)} | variables
        return subprocess.run([sys.executable, "-c", program], env=variables, capture_output=True, text=True).stdout

    run("import huggingface_hub; huggingface_hub.hf_hub_download('lab/tiny', 'pytorch_model.fp16.bin')", "first")
    assert list(tmp_path.glob("first/**/pytorch_model.fp16.bin"))
    assert run(locate, "first") == "pytorch_model.bin\n"
    (tmp_path / "hub" / "pytorch_model.bin").unlink()
    assert run(locate, "second") == run(locate, "second", HF_HUB_OFFLINE="1") == "pytorch_model.fp16.bin\n"
    server.shutdown()
    server.server_close()
