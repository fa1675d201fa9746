"""Real fairseq, with each paper's recipe. This folder's files run in the peers' environment."""

import json
from pathlib import Path

import torch
from fairseq import options, tasks
from fairseq.dataclass.utils import convert_namespace_to_omegaconf

RECIPE = """--source-lang en --target-lang de --arch transformer --share-all-embeddings
--dropout 0.3 --criterion label_smoothed_cross_entropy --label-smoothing 0.1 --optimizer adam
--adam-betas (0.9,0.98) --clip-norm 25 --lr 0.005 --lr-scheduler inverse_sqrt --warmup-updates 2000
--warmup-init-lr 1e-7 --max-tokens 4096 --update-freq 2 --cpu"""
LSTM = """--source-lang en --target-lang de --arch lstm --encoder-embed-dim 256 --dropout 0
--encoder-bidirectional --encoder-hidden-size 128 --decoder-embed-dim 256 --decoder-hidden-size 256
--decoder-out-embed-dim 256 --criterion cross_entropy --optimizer adam --clip-norm 5 --lr 0.001
--batch-size 64 --cpu"""
DIMENSIONS = {
    "layers": "layers",
    "embed-dim": "width",
    "ffn-embed-dim": "feed_forward",
    "attention-heads": "heads",
}


def build(folder: Path):
    """The job that the benchmark left in `folder`, with its settings, task and model."""
    job = json.loads((folder / "job.json").read_text())
    torch.set_num_threads(job["threads"])
    torch.set_flush_denormal(True)
    for language, tokens in {"en": job.get("source_tokens"), "de": None}.items():
        words = "".join(f"{token} 1\n" for token in (tokens or job["tokens"])[4:])
        (folder / f"dict.{language}.txt").write_text(words, encoding="utf-8")
    is_lstm = job["config"]["backbone"] == "lstm"
    sizes = [
        f"--{side}-{flag}={job['config'][key]}"
        for side in ("encoder", "decoder")
        for flag, key in DIMENSIONS.items()
        if not is_lstm
    ]
    parser = options.get_training_parser()
    arguments = options.parse_args_and_arch(
        parser, [str(folder), *(LSTM if is_lstm else RECIPE).split(), *sizes]
    )
    settings = convert_namespace_to_omegaconf(arguments)
    task = tasks.setup_task(settings.task)
    return job, settings, task, task.build_model(settings.model)
