"""The manual's ONNX export and embedding server, each beside its reference. The images are small, for speed."""

import io
import json
import re
import shlex
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import timm
import torch
from PIL import Image
from pipelines import normalised
from torchvision.transforms.v2.functional import pil_to_tensor

from encoder_probe.store.cubes import open_cube

pytestmark = [pytest.mark.hub, pytest.mark.usefixtures("no_workers")]
PAGE = (Path(__file__).parents[3] / "docs/guides/compare.md").read_text()
FILES = dict(re.findall(r"```python\n# (\w+)\.py\n(.*?)```", PAGE, re.S))
EXPORTED, SERVED = (shlex.split(line) for line in re.findall(r"^python -m encoder_probe (.*)", PAGE, re.M))


@pytest.fixture(autouse=True)
def deployed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("deployed.py").write_text(FILES["deployed"])
    yield
    sys.modules.pop("deployed", None)


def test_a_faithful_onnx_export_passes(command):
    exec(FILES["export"].replace("224", "32"), {})
    outcome = command(*EXPORTED, "input_size=32")
    assert outcome.code == 0, outcome.text
    assert open_cube(Path("outputs/study/compare.zarr")).moved.sel(encoder="python:deployed:exported") < 1e-4


def test_a_server_that_reads_bgr_fails(command, monkeypatch):
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            image = Image.open(io.BytesIO(self.rfile.read(int(self.headers["Content-Length"]))))
            with torch.no_grad():
                embedding = model(normalised(pil_to_tensor(image).flip(0)[None] / 255))[0]
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"embedding": embedding.tolist()}).encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("EMBEDDING_URL", f"http://127.0.0.1:{server.server_port}/embed")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        outcome = command(*SERVED, "input_size=32")
        server.shutdown()
    assert outcome.code == 3, outcome.text
    assert "python:deployed:served has a fault (channels)" in outcome.text
