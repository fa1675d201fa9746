"""A pretrained backbone beside plain transformers and peft: agreement, a LoRA step, beam search."""

import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import mean
from typing import Any

sys.path[0] = str(Path(__file__).resolve().parent.parent)

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from benchmarks.contest import new_parser, show
from benchmarks.ours import Steps
from mmt.config import Decoding
from mmt.data.readers.download import data_root
from mmt.objectives.base import Update
from mmt.speed.hardware import Hardware, prepare
from mmt.support.console import track
from mmt.translation.likelihood import measure
from mmt.trial.data_folder import DataFolder

MODEL, PROMPT = "google-t5/t5-small", "translate English to German: "
BATCH_SIZES = (16, 32)  # of `generate`, which gets its faster
TURN = 8  # updates. In each turn ours casts its frozen weights, which training does once an epoch


class Plain:
    def __init__(self) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(MODEL)
        self.model = AutoModelForSeq2SeqLM.from_pretrained(MODEL).eval()

    def encoded(self, source: list[str], target: list[str] | None = None) -> Any:
        prompts = [PROMPT + line for line in source]
        batch = self.tokenizer(prompts, text_target=target, padding=True, return_tensors="pt")
        if target:
            batch["labels"][batch["labels"] == self.tokenizer.pad_token_id] = -100
        return batch

    def generate(self, source: list[str], beam: int, size: int) -> list[str]:
        order, found = sorted(set(source), key=lambda line: len(self.tokenizer(line).input_ids)), {}
        stopping = {"early_stopping": True} if beam > 1 else {}  # as ours does, and its fastest
        for lines in (order[start : start + size] for start in range(0, len(order), size)):
            batch = self.encoded(lines)
            limit = 2 * batch["input_ids"].size(1) + 8
            ids = self.model.generate(**batch, num_beams=beam, max_new_tokens=limit, **stopping)
            found |= zip(
                lines, self.tokenizer.batch_decode(ids, skip_special_tokens=True), strict=True
            )
        return [found[line] for line in source]

    @torch.no_grad()
    def nll(self, source: list[str], target: list[str]) -> float:
        starts = range(0, len(source), 8)
        batches = [self.encoded(source[n : n + 8], target[n : n + 8]) for n in starts]
        tokens = [int((batch["labels"] >= 0).sum()) for batch in batches]
        losses = (self.model(**b).loss.item() * n for b, n in zip(batches, tokens, strict=True))
        return sum(losses) / sum(tokens)


def seconds(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def translating(data: Path, lines: int, beam_lines: int) -> dict[str, Any]:
    hardware, plain = prepare("cpu", "float32"), Plain()
    translator = Steps(data, hardware, backbone=f"hf:{MODEL}", adapt="none").trainer.translator
    test = DataFolder(data).text(translator.config)["test_2016_flickr"]
    source, target, few = test.source[:lines], (test.target or [])[:lines], test.source[:beam_lines]
    ours = translator.best(translator.examples(source), Decoding(beam=1))
    searching = seconds(lambda: translator.best(translator.examples(few), Decoding(beam=5)))
    generating = min(seconds(partial(plain.generate, few, 5, size)) for size in BATCH_SIZES)
    return {
        "same_greedy_lines": mean(map(str.__eq__, ours, plain.generate(source, 1, 32))),
        "nll": measure(translator, translator.examples(source, target)).mean,
        "transformers_nll": plain.nll(source, target),
        "beam_seconds": searching,
        "generate_seconds": generating,
    }


def training(data: Path, hardware: Hardware, updates: int) -> dict[str, Any]:
    steps, plain = Steps(data, hardware, backbone=f"hf:{MODEL}", batch_tokens=512), Plain()
    config = steps.trainer.translator.config
    train, rank = DataFolder(data).text(config)["train"], config.flat()["lora_rank"]
    adapters = LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=["q", "k", "v", "o"])
    model = get_peft_model(plain.model, adapters).train()
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, 1e-5, fused=True)

    def plain_step(batch: Any) -> None:
        with torch.autocast("cpu", torch.bfloat16, enabled=hardware.precision == "bf16"):
            loss = model(**batch, use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1)
        optimizer.step()
        optimizer.zero_grad()

    def plain_seconds(update: Update) -> float:
        sides = ([side[row] for row in update[0]] for side in (train.source, train.target or []))
        return seconds(partial(plain_step, plain.encoded(*sides)))

    first, *timed = steps.epoch[: 1 + updates]
    plain_seconds(first)
    steps.seconds([first])
    ours = theirs = 0.0
    for start in track(range(0, len(timed), TURN), "Turns"):
        theirs += sum(map(plain_seconds, timed[start : start + TURN]))
        ours += seconds(partial(steps.seconds, timed[start : start + TURN]))
    return {"lora_step_seconds": ours / len(timed), "peft_step_seconds": theirs / len(timed)}


if __name__ == "__main__":
    parser = new_parser(__doc__)
    parser.add_argument("--lines", type=int, default=200)
    parser.add_argument("--beam-lines", type=int, default=64)
    parser.add_argument("--updates", type=int, default=24)
    given = parser.parse_args()
    root, chosen = data_root(given.data), prepare("cpu", threads=given.threads)
    figures = translating(root, given.lines, given.beam_lines)
    show(figures | training(root, chosen, given.updates), given.json)
