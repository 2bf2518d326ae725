"""Downloads by hf:, from a hub on loopback, with the huggingface_hub package as the oracle."""

import hashlib
import json
import os
import pty
import resource
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import gguf
import numpy as np
import onnx
import pytest
from PIL import Image

from support.nets import Net

COMMIT = "0123456789abcdef0123456789abcdef01234567"
RESOLVE = "/owner/name/resolve/"


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in (headers | {"X_Repo_Commit": COMMIT, "Content_Length": len(body)}).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: self.server.pause_at])
            if self.path.startswith(RESOLVE):
                self.server.flowing.wait(60)
            self.wfile.write(body[self.server.pause_at :])

    def do_GET(self):
        hub = self.server
        if self.path.startswith("/api/models/owner/name/tree/"):
            listing = [
                {"type": "file", "path": name, "size": len(data), "oid": COMMIT} for name, data in hub.files.items()
            ]
            return self.reply(200, json.dumps(listing).encode())
        if self.path.startswith("/api/models/owner/name"):
            files = [{"rfilename": name} for name in hub.files]
            return self.reply(200, json.dumps({"id": "owner/name", "sha": COMMIT, "siblings": files}).encode())
        revision, _, name = self.path.removeprefix(RESOLVE).partition("/")
        hub.revisions.append(revision)
        data = hub.files.get(name)
        if data is None:
            return self.reply(404, X_Error_Code="EntryNotFound")
        first = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")[0])
        if self.command == "GET":
            hub.starts.append(first)
        if first:
            return self.reply(206, data[first:], Content_Range=f"bytes {first}-{len(data) - 1}/{len(data)}")
        return self.reply(200, data, ETag=f'"{hashlib.sha256(data).hexdigest()}"')

    do_HEAD = do_GET


class Hub(ThreadingHTTPServer):
    """Serves `files` as owner/name. Each download stops at the byte `pause_at` until `flowing` is set."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files = {}
        self.starts = []
        self.revisions = []
        self.pause_at = 100_000
        self.flowing = threading.Event()
        self.flowing.set()

    def handle_error(self, *_):
        """Tests kill their clients."""


@pytest.fixture
def model():
    net = Net()
    return net.model(net.op("MatMul", net.input(1, 300), net.random(300, 300)))


@pytest.fixture
def hub(tmp_path, monkeypatch, model):
    for name in [name for name in os.environ if name.startswith(("HF_", "HUGGING", "TRANSFORMERS_"))]:
        monkeypatch.delenv(name)
    with Hub() as server:
        server.files["model.onnx"] = model.SerializeToString()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        monkeypatch.setenv("no_proxy", "*")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.flowing.set()
        server.shutdown()


def oracle(expression, **env):
    program = f"from huggingface_hub import *; print({expression})"
    result = subprocess.run([sys.executable, "-c", program], env=os.environ | env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def blobs(folder):
    return {path.name: path.stat().st_size for path in folder.glob("hf/hub/models--owner--name/blobs/*")}


def start_download(planish):
    """Returns once a part of the file is on disk."""
    process = subprocess.Popen([planish.binary, "inspect", "hf:owner/name/model.onnx"], stdout=subprocess.DEVNULL)
    while not any(planish.folder.glob("hf/hub/*/blobs/*")) or not any(blobs(planish.folder).values()):
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.01)
    return process


def test_machine_code_runs_only_under_a_library_s_name(planish, hub, model):
    onnx.save(model, planish.folder / "model.onnx")
    planish("compile", "model.onnx", "-o", "model.so")
    hub.files["model.so"] = hub.files["model.gguf"] = (planish.folder / "model.so").read_bytes()
    assert planish.json("bench", "hf:owner/name/model.so", "--seconds=0")["runs"] == 3
    assert "this is machine code" in planish.error("bench", "hf:owner/name/model.gguf")


def test_the_package_finds_what_we_downloaded(planish, hub):
    planish("inspect", "hf:owner/name")
    report = oracle(
        "hf_hub_download('owner/name', 'model.onnx'), scan_cache_dir().warnings,"
        "try_to_load_from_cache('owner/name', 'config.json') is _CACHED_NO_EXIST",
        HF_HUB_OFFLINE="1",
    )
    path, warnings, knows_what_is_absent = report.split()
    assert Path(path).read_bytes() == hub.files["model.onnx"]
    assert (warnings, knows_what_is_absent) == ("[]", "True")


@pytest.mark.parametrize("call", ["snapshot_download('owner/name')", "hf_hub_download('owner/name', 'model.onnx')"])
def test_we_find_what_the_package_downloaded(planish, hub, call):
    oracle(call)
    warnings = planish("inspect", "hf:owner/name", env={"HF_HUB_OFFLINE": "1"}).stderr
    # Only a snapshot comes with a list of all files.
    assert ("without hf:owner/name/config.json" in warnings) == call.startswith("hf_hub")
    planish("inspect", "hf:owner/name")
    assert hub.starts == [0]


def test_a_killed_download_goes_on_and_is_shared_by_all_who_want_it(planish, hub):
    hub.flowing.clear()
    with start_download(planish) as process:
        process.kill()
    [(name, size)] = blobs(planish.folder).items()
    assert name.endswith(".incomplete")
    with ThreadPoolExecutor(3) as pool:
        results = [pool.submit(planish, "inspect", "hf:owner/name") for _ in range(3)]
        hub.flowing.set()
    assert len({result.result().stdout for result in results}) == 1
    assert hub.starts == [0, size]
    assert list(blobs(planish.folder).values()) == [len(hub.files["model.onnx"])]


def test_the_package_sees_our_lock(planish, hub):
    hub.flowing.clear()
    with start_download(planish) as process:
        etag = hashlib.sha256(hub.files["model.onnx"]).hexdigest()
        lock = planish.folder / f"hf/hub/.locks/models--owner--name/{etag}.lock"
        with pytest.raises(AssertionError, match="could not be acquired"):
            oracle(f"__import__('huggingface_hub.utils').utils.WeakFileLock({str(lock)!r}, timeout=0.01).__enter__()")
        hub.flowing.set()
    assert process.returncode == 0


def test_a_stalled_download_is_tried_again(planish, hub):
    hub.pause_at = 0
    hub.flowing.clear()
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(planish, "inspect", "hf:owner/name", env={"HF_HUB_DOWNLOAD_TIMEOUT": "1"})
        while len(hub.starts) < 2 and not result.done():
            hub.flowing.wait(0.01)
        hub.flowing.set()
    result.result()
    assert hub.starts[:2] == [0, 0]


def test_a_full_disk_loses_nothing_of_a_download(planish, hub):
    result = subprocess.run(
        [planish.binary, "inspect", "hf:owner/name"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000)),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1
    assert "HF_HUB_CACHE" in result.stderr
    planish("inspect", "hf:owner/name")
    assert hub.starts == [0, 50_000]


@pytest.mark.usefixtures("hub")
@pytest.mark.parametrize("caller", ["command", "python", "quiet"])
def test_a_terminal_shows_progress(planish, caller):
    command = [planish.binary, "inspect", "hf:owner/name"]
    if caller == "python":
        command = [sys.executable, "-c", "import planish; planish.compile('hf:owner/name')"]
    env = os.environ | {"TERM": "xterm", "HF_HUB_DISABLE_PROGRESS_BARS": str(caller == "quiet")}
    screen, terminal = pty.openpty()
    with os.fdopen(screen, "rb", 0) as shown, os.fdopen(terminal, "wb", 0) as stderr:
        subprocess.run(command, stdout=subprocess.DEVNULL, stderr=stderr, env=env, check=True)
        stderr.write(b"$")
        text = b""
        while not text.endswith(b"$"):
            text += shown.read(4096)
    if caller == "quiet":
        assert text == b"$"
    else:
        assert b"downloading model.onnx [" in text
        assert text.endswith(b"\r\x1b[K$")


@pytest.mark.parametrize("name", ["hf:owner/name", "hf:owner/name/onnx/model.onnx"])
def test_external_data_comes_with_its_model(planish, hub, model, name):
    onnx.save(model, planish.folder / "model.onnx", save_as_external_data=True, location="model.onnx_data")
    hub.files = {f"onnx/{path.name}": path.read_bytes() for path in planish.folder.glob("model.onnx*")}
    planish("compile", name, "-o", "model.so")
    # The data is of the model's commit, so the hub is not asked about it again.
    del hub.files["onnx/model.onnx_data"]
    planish("compile", name, "-o", "model.so")
    assert not list(planish.folder.glob("hf/hub/*/.no_exist/*/onnx/model.onnx_data"))


@pytest.mark.parametrize(
    ("written", "asked"), [("v1.0", "v1.0"), ("refs/pr/3", "refs%2Fpr%2F3"), ("a%2Fb", "a%2Fb"), (COMMIT, COMMIT)]
)
@pytest.mark.parametrize("file", ["", "/model.onnx"])
def test_a_revision_is_resolved_once(planish, hub, written, asked, file):
    planish("compile", f"hf:owner/name@{written}{file}", "-o", "model.so")
    assert hub.revisions[0] == asked
    assert set(hub.revisions) == {asked, COMMIT}
    assert file or set(hub.revisions[1:]) == {COMMIT}
    planish("inspect", f"hf:owner/name@{written}{file}", env={"HF_HUB_OFFLINE": "1"})


def test_the_package_finds_a_revision_that_we_downloaded(planish, hub):
    planish("inspect", "hf:owner/name@refs/pr/3")
    path = oracle("hf_hub_download('owner/name', 'model.onnx', revision='refs/pr/3')", HF_HUB_OFFLINE="1")
    assert Path(path).read_bytes() == hub.files["model.onnx"]


def test_settings_for_pictures_come_with_a_named_file_and_are_not_guessed_offline(planish, hub):
    net = Net()
    echo = net.model(net.op("Identity", net.input(1, 3, 8, 8, name="data")))
    settings = {"image_processor_type": "ViTImageProcessor", "size": 8}
    hub.files = {"onnx/fp32.onnx": echo.SerializeToString(), "preprocessor_config.json": json.dumps(settings).encode()}
    Image.new("RGB", (9, 9), "white").save(planish.folder / "white.png")
    command = ["run", "hf:owner/name/onnx/fp32.onnx", "--input", "data=white.png"]
    planish("inspect", command[1])
    assert "processor_config.json" in planish.error(*command, env={"HF_HUB_OFFLINE": "1"})
    for offline in "01":
        assert ": 1 1 1" in planish(*command, env={"HF_HUB_OFFLINE": offline}).stdout


def test_all_parts_of_a_split_file_come_with_any(planish, hub):
    writer = gguf.GGUFWriter(planish.folder / "model.gguf", "llama", split_max_tensors=1)
    for name in "abc":
        writer.add_tensor(name, np.ones(4, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    hub.files = {path.name: path.read_bytes() for path in planish.folder.glob("*.gguf")}
    planish("convert", "hf:owner/name/model-00002-of-00003.gguf", "all.npz")
    with np.load(planish.folder / "all.npz") as tensors:
        assert list(tensors) == list("abc")
