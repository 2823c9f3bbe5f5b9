"""`bystander model`, on tiny architectures and on checkpoints."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from bystander.harness import CannotRun
from tests.conftest import replay_command
from tests.planted.faults import NIGHTLY

ENCODER = ["held", "unsupported", "held", "unsupported", "unsupported"]
ENCODER_DECODER = ["held", "unsupported", "unsupported", "held", "held"]


def row(output, name):
    (line,) = re.findall(rf"^{re.escape(name)}   .*", output, re.MULTILINE)
    return re.split(r"   +", line)[1:6]


def test_tiny_architectures_get_a_row_each_and_their_faults_a_cause(bystander, here):
    targets = ("llama.*", "t5.[rlp]*", "jamba.packed", "wav2vec2.right")
    options = [word for target in targets for word in ("--target", target)]
    names = ("llama", "t5", "jamba", "wav2vec2")
    output = bystander("model", "--tiny", *names, *options, "--examples", 4, "--json", "r.json", expect=1)
    assert row(output, "llama") == ["held"] * 5
    assert "llama: right held, left held, packed held, cached held, generate held" in output
    assert row(output, "t5")[:3] == ENCODER_DECODER[:3]
    results = json.loads((here / "r.json").read_text())["results"]
    causes = {each["target"]: each["cause"] for each in results if each["status"] == "broken"}
    assert causes.keys() == {"jamba.packed", "wav2vec2.right"}
    assert causes["jamba.packed"]["module"] == "model.layers.0.mamba"
    assert causes["wav2vec2.right"]["how"].startswith("native_group_norm")
    assert "cause" in bystander(*replay_command(output)[1:], expect=1)


def test_a_checkpoint_that_is_too_large_is_checked_as_a_tiny_one(bystander, here):
    (here / "huge").mkdir()
    config = {
        "model_type": "llama",
        "hidden_size": 32768,
        "intermediate_size": 10**7,
        "num_hidden_layers": 40,
    }
    (here / "huge/config.json").write_text(json.dumps(config))
    options = ("huge", "--target", "*.right", "--examples", 3)
    assert "--tiny huge checks its config" in bystander("model", *options, expect=2)
    assert row(bystander("model", "--tiny", *options, expect=0), "huge")[0] == "held"


def test_what_a_checkpoint_lacks_or_leaves_unchecked_is_said(bystander, here):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 8, "num_attention_heads": 1, "intermediate_size": 8, "num_hidden_layers": 1}
    config = transformers.BertConfig(vocab_size=100, **sizes)
    for name in ("whole", "partial"):
        transformers.BertForSequenceClassification(config).save_pretrained(here / name)
    config.num_hidden_layers = 2
    config.save_pretrained(here / "partial")
    output = bystander("model", "whole", "partial", "--target", "*.right", "--examples", 10, expect=2)
    output = " ".join(output.split())
    assert "its files lack 16 of the weights" in output
    assert "only the layers under its head are checked, and not BertForSequenceClassification" in output


def test_an_adapter_alone_is_exit_2(bystander, here):
    (here / "lora").mkdir()
    (here / "lora/adapter_config.json").write_text("{}")
    assert "lora is a PEFT adapter" in bystander("model", "lora", expect=2)


def test_one_models_laws_do_not_pass_for_another(bystander):
    options = ("--target", "*.left", "--law", "*row-alone", "--examples", 2)
    assert "no law ran on t5" in bystander("model", "--tiny", "llama", "t5", *options, expect=2)


@pytest.fixture
def hub():
    """One whose only repository is gated."""

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            is_gated = "/gated/" in self.path
            self.send_response(403 if is_gated else 404)
            self.send_header("X-Error-Code", "GatedRepo" if is_gated else "RepoNotFound")
            self.send_header("Content-Length", "0")
            self.end_headers()

        do_GET = do_HEAD

    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize(
    ("name", "offline", "cause"),
    [
        ("someone/gated", "0", "gated repo"),
        pytest.param("lama", "0", "For the architecture, write --tiny llama", marks=NIGHTLY),
        pytest.param("someone/model", "1", "couldn't connect", marks=NIGHTLY),
    ],
)
def test_a_checkpoint_that_cannot_be_had_is_exit_2(bystander, here, hub, name, offline, cause):
    environment = {
        "HF_ENDPOINT": hub,
        "HF_HOME": str(here),
        "HF_HUB_OFFLINE": offline,
        "NO_PROXY": "127.0.0.1",
    }
    assert cause in bystander("model", name, expect=2, **environment)


def test_a_checkpoints_own_code_runs_only_if_it_is_trusted(bystander, here):
    (folder := here / "custom").mkdir()
    (folder / "config.json").write_text('{"model_type": "custom", "auto_map": {"AutoConfig": "own.Config"}}')
    (folder / "own.py").write_text(f"open({str(here / 'ran')!r}, 'w')")
    assert "pass --trust-remote-code" in bystander("model", "custom", expect=2)
    assert not (here / "ran").exists()


@pytest.mark.parametrize("arguments", [(), ("--all",), ("--tiny", "--all", "llama")])
def test_it_needs_names_or_all(bystander, arguments):
    assert "name a checkpoint" in bystander("model", *arguments, expect=2)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        pytest.param("distilbert/distilgpt2", ["held"] * 5, marks=NIGHTLY),
        pytest.param("sentence-transformers/all-MiniLM-L6-v2", ENCODER, marks=pytest.mark.download),
        pytest.param("google-t5/t5-small", ENCODER_DECODER, marks=NIGHTLY),
        pytest.param("openai/whisper-tiny", ENCODER_DECODER, marks=NIGHTLY),
        pytest.param("facebook/wav2vec2-base-960h", ["broken", *["unsupported"] * 4], marks=NIGHTLY),
    ],
)
def test_a_checkpoints_row(bystander, name, expected):
    assert row(bystander("model", name, expect=int("broken" in expected)), name) == expected


@pytest.mark.gpu
@pytest.mark.parametrize("attention", ["eager", "sdpa", "flex_attention"])
def test_a_tiny_llama_holds_as_it_is_served(bystander, attention):
    options = ("--dtype", "bfloat16", "--attention", attention, "--device", "cuda")
    assert row(bystander("model", "--tiny", "llama", *options, expect=0), "llama") == ["held"] * 5


def test_a_tiny_config_with_an_impossible_depth_is_refused(monkeypatch):
    transformers = pytest.importorskip("transformers")
    from bystander.harness.gates.models import sizes, tiny

    if "dory" not in transformers.CONFIG_MAPPING:
        pytest.skip("needs a transformers that has Dory")
    config = transformers.AutoConfig.for_model("dory")
    assert tiny.build_tiny(config, "decoder").config.n_recurrent_layers == 1
    monkeypatch.delitem(sizes.EXCEPTIONS, "dory")
    with pytest.raises(CannotRun, match="would have n_recurrent_layers=-"):
        tiny.build_tiny(config, "decoder")


@pytest.mark.download
def test_an_encoder_decoder_is_not_given_what_its_encoder_refuses(report):
    options = ("--law", "stream.decoding-agrees", "--examples", 3)
    results = report("model", "--tiny", "switch_transformers", *options, expect=0)["results"]
    assert [each["status"] for each in results] == ["held"]
