"""Beam 5 on Test2016 beside CTranslate2 and fairseq, all with one model's weights."""

import json
import sys
import tempfile
import time
from pathlib import Path
from statistics import mean, median
from typing import Any

sys.path[0] = str(Path(__file__).resolve().parent.parent)

import torch
from torch import Tensor

from benchmarks.contest import new_parser, on_the_same_cores, peer, show
from mmt import api
from mmt.config import Decoding
from mmt.data.readers.download import data_root
from mmt.scoring.metrics import bleu
from mmt.speed.hardware import native_bf16, prepare
from mmt.support.console import track
from mmt.translation.translator import Translator
from mmt.trial.data_folder import DataFolder

BATCH_SIZES = (16, 32, 64, 128)  # each peer gets its fastest
ROUNDS = 7
FAIRSEQ_NAMES = {
    "attention.projection": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    "attention.output": ["self_attn.out_proj"],
    "after_attention.norm": ["self_attn_layer_norm"],
    "readers.0.query": ["encoder_attn.q_proj"],
    "readers.0.key_value": ["encoder_attn.k_proj", "encoder_attn.v_proj"],
    "readers.0.output": ["encoder_attn.out_proj"],
    "after_readers.0.norm": ["encoder_attn_layer_norm"],
    "expand": ["fc1"],
    "contract": ["fc2"],
    "after_feed_forward.norm": ["final_layer_norm"],
}


def as_fairseq(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    tied = ("encoder.embed_tokens", "decoder.embed_tokens", "decoder.output_projection")
    renamed = dict.fromkeys((f"{name}.weight" for name in tied), weights.pop("embedding.weight"))
    for name, value in weights.items():
        side, layer, *module, kind = name.split(".")
        theirs = FAIRSEQ_NAMES[".".join(module)]
        for part, piece in zip(theirs, value.chunk(len(theirs)), strict=True):
            renamed[f"{side}.layers.{layer}.{part}.{kind}"] = piece.clone()
    return renamed


def measure(data: Path, model: Path, threads: int, fairseq: bool = True) -> dict[str, Any]:
    """Where the hardware has bf16, that meets CTranslate2 in int8."""
    translator = Translator.load(model, prepare("cpu", "float32", threads).device)
    own, names = {"ours": translator}, ["ctranslate2", *["fairseq"] * fairseq]
    if native_bf16(translator.device):
        own["bf16"], names = api.load(model, "cpu", precision="bf16").translator, [*names, "int8"]
    test = DataFolder(data).splits("en-de")["test_2016_flickr"]
    source = test.source
    examples, codec = translator.examples(source), translator.codec
    job = {"config": translator.config.flat(), "tokens": codec.target.tokens, "threads": threads}
    job["sources"] = list(map(codec.encode_source, source))
    with tempfile.TemporaryDirectory() as folder, on_the_same_cores(threads):
        Path(folder, "job.json").write_text(json.dumps(job))
        torch.save(as_fairseq(translator.model.backbone.state_dict()), Path(folder, "weights.pt"))
        peers = {n: peer("decoders.py", threads, folder, n) for n in names}
    best = {
        name: min(track(BATCH_SIZES, name), key=lambda size: contestant.turn(size)["seconds"])
        for name, contestant in peers.items()
    }
    seconds: dict[str, list[float]] = {name: [] for name in (*own, *peers)}
    found = {}
    for _ in track(range(ROUNDS), "Rounds"):
        for name, searcher in own.items():
            with on_the_same_cores(threads):
                started = time.perf_counter()
                found[name] = searcher.search(examples, Decoding(beam=5))
                seconds[name].append(time.perf_counter() - started)
        for name, contestant in peers.items():
            seconds[name].append(contestant.turn(best[name])["seconds"])
    figures: dict[str, Any] = {f"{name}_seconds": median(times) for name, times in seconds.items()}
    for name, each in found.items():
        lines = [codec.decode(hypotheses[0].tokens) for hypotheses in each]
        figures[f"{name}_bleu"] = bleu(lines, test.references, "de").value
    for name, contestant in peers.items():
        pairs = zip(found["ours"], contestant.replies[-1]["result"], strict=True)
        figures[f"same_as_{name}"] = mean(
            ranked[0].tokens[:-1] == theirs for ranked, theirs in pairs
        )
        contestant.close()
    return figures


if __name__ == "__main__":
    parser = new_parser(__doc__)
    parser.add_argument("--model", type=Path, required=True, help="A text-only Transformer.")
    given = parser.parse_args()
    show(measure(data_root(given.data), given.model, given.threads), given.json)
