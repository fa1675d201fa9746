#!/usr/bin/env python3
"""Fine-tune a vision-language model with LoRA on one system's data, and translate with it.

It is written for SmolVLM, and needs torch, torchvision, transformers and peft. README.md, beside
this file, says how to run and adapt it.
"""

import os
import random
import sys
from dataclasses import dataclass
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor, set_seed

SOURCE = os.environ["MMT_SRC"]
TARGET = os.environ["MMT_TGT"]
IMAGES = os.environ["MMT_IMAGES"]
DEVICE = os.environ["MMT_DEVICE"]

# Each of these is set by a key: `--set trainer.lr=1e-4` arrives as TRAINER_LR.
MODEL = os.environ.get("TRAINER_MODEL", "HuggingFaceTB/SmolVLM-256M-Instruct")
PIXELS = int(os.environ.get("TRAINER_PIXELS", "512"))
RANK = int(os.environ.get("TRAINER_RANK", "16"))
LEARNING_RATE = float(os.environ.get("TRAINER_LR", "2e-4"))
EPOCHS = int(os.environ.get("TRAINER_EPOCHS", "1"))
BATCH_SIZE = int(os.environ.get("TRAINER_BATCH_SIZE", "8"))
MAX_NEW_TOKENS = int(os.environ.get("TRAINER_MAX_NEW_TOKENS", "128"))

LANGUAGES = {"cs": "Czech", "de": "German", "en": "English", "fr": "French", "zh": "Chinese"}
INSTRUCTION = f"Translate from {LANGUAGES.get(SOURCE, SOURCE)} to {LANGUAGES.get(TARGET, TARGET)}:"

# The language model's linear layers are adapted. The vision tower and its projection stay frozen.
ADAPTED_LAYERS = r".*text_model.*\.(q|k|v|o|gate|up|down)_proj"
PIXELS_PER_TOKEN = 64  # SmolVLM makes one token of each square of this side.


@dataclass
class Example:
    """One line of a split. A test set has no targets, and a text-only system has no photos."""

    source: str
    target: str | None = None
    photo: Path | None = None


def read_lines(path):
    with path.open(encoding="utf-8") as file:
        return [line.rstrip("\n") for line in file]


def read_split(data, split):
    examples = [Example(source) for source in read_lines(data / f"{split}.{SOURCE}")]

    targets_file = data / f"{split}.{TARGET}"
    if targets_file.exists():
        for example, target in zip(examples, read_lines(targets_file), strict=True):
            example.target = target

    if IMAGES == "photos":
        names = read_lines(data / "image_splits" / f"{split}.txt")
        for example, name in zip(examples, names, strict=True):
            example.photo = data / "images" / name
    return examples


def in_batches(examples):
    starts = range(0, len(examples), BATCH_SIZE)
    return [examples[start : start + BATCH_SIZE] for start in starts]


def load_processor():
    """Load SmolVLM's processor, and have it show each photo as one square of PIXELS a side."""
    processor = AutoProcessor.from_pretrained(MODEL)
    processor.image_processor.do_image_splitting = False
    processor.image_processor.size = {"longest_edge": PIXELS}
    processor.image_processor.max_image_size = {"longest_edge": PIXELS}
    processor.image_seq_len = (PIXELS // PIXELS_PER_TOKEN) ** 2
    # With padding on the left, every text of a batch ends at the last position.
    processor.tokenizer.padding_side = "left"
    return processor


def load_model():
    """Load the model, and add the adapters, which are the only weights that will be trained."""
    has_bfloat16 = DEVICE == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    dtype = torch.bfloat16 if has_bfloat16 else torch.float32
    model = AutoModelForImageTextToText.from_pretrained(MODEL, dtype=dtype)
    adapters = LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules=ADAPTED_LAYERS)
    return get_peft_model(model, adapters).to(DEVICE)


def prompt_and_reply(processor, example):
    """Return the two halves of an example's conversation, in the model's own chat format."""
    request = [{"type": "text", "text": f"{INSTRUCTION} {example.source}"}]
    if example.photo:
        request.insert(0, {"type": "image"})
    turns = [{"role": "user", "content": request}]
    prompt = processor.apply_chat_template(turns, add_generation_prompt=True)
    if example.target is None:
        return prompt, None

    turns.append({"role": "assistant", "content": [{"type": "text", "text": example.target}]})
    conversation = processor.apply_chat_template(turns)
    return prompt, conversation.removeprefix(prompt).rstrip()


def encode(processor, texts, batch):
    """Turn one text for each example of the batch, and its photo, into the model's inputs."""
    photos = None
    if IMAGES == "photos":
        photos = [[Image.open(example.photo).convert("RGB")] for example in batch]
    inputs = processor(text=texts, images=photos, padding=True, return_tensors="pt")
    return inputs.to(DEVICE)


def reply_losses(model, processor, batch):
    """Return each example's negative log-likelihood in nats, and its number of tokens.

    Both cover the reply alone. With a loss on the prompt, a photo would also help to predict the
    source sentence, and the systems would no longer train on the same task.
    """
    texts = []
    reply_lengths = []
    for example in batch:
        prompt, reply = prompt_and_reply(processor, example)
        texts.append(prompt + reply)
        reply_lengths.append(len(processor.tokenizer.tokenize(reply)))
    inputs = encode(processor, texts, batch)

    # The logits at one position predict the token at the next.
    longest = max(reply_lengths)
    logits = model(**inputs, logits_to_keep=longest + 1, use_cache=False).logits[:, :-1]
    log_probabilities = logits.float().log_softmax(dim=-1)  # (batch, longest, vocabulary)
    tokens = inputs["input_ids"][:, -longest:]
    token_losses = -log_probabilities.gather(-1, tokens.unsqueeze(-1)).squeeze(-1)

    nats = []
    for losses, length in zip(token_losses, reply_lengths, strict=True):
        nats.append(losses[-length:].sum())
    return torch.stack(nats), reply_lengths


def train(model, processor, examples):
    """Train the adapters, at a learning rate that falls in a line to zero."""
    batches = []
    for _ in range(EPOCHS):
        batches += in_batches(random.sample(examples, len(examples)))
    if os.environ.get("MMT_CHECK") == "1":
        batches = batches[:2]

    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, lr=LEARNING_RATE, weight_decay=0)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, total_iters=len(batches))

    model.train()
    for update, batch in enumerate(batches, start=1):
        nats, lengths = reply_losses(model, processor, batch)
        loss = nats.sum() / sum(lengths)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, max_norm=1)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        print(f"update {update} of {len(batches)}: loss {loss.item():.3f}", flush=True)
    model.eval()


@torch.no_grad()
def write_translations(model, processor, examples, path):
    with path.open("w", encoding="utf-8") as file:
        for batch in in_batches(examples):
            prompts = [prompt_and_reply(processor, example)[0] for example in batch]
            inputs = encode(processor, prompts, batch)
            outputs = model.generate(**inputs, do_sample=False, max_new_tokens=MAX_NEW_TOKENS)
            replies = outputs[:, inputs["input_ids"].shape[1] :]
            for reply in processor.batch_decode(replies, skip_special_tokens=True):
                print(" ".join(reply.split()), file=file)  # A reply may hold line breaks.


@torch.no_grad()
def write_losses(model, processor, examples, path):
    with path.open("w", encoding="utf-8") as file:
        for batch in in_batches(examples):
            nats, lengths = reply_losses(model, processor, batch)
            for sentence_nats, length in zip(nats.tolist(), lengths, strict=True):
                print(sentence_nats, length, file=file)


def main(data, out, seed):
    if IMAGES == "features":
        sys.exit("This model reads photos, not features. Add --set features=photos.")
    if PIXELS % PIXELS_PER_TOKEN != 0:
        sys.exit(f"trainer.pixels must be a multiple of {PIXELS_PER_TOKEN}.")

    set_seed(seed)
    processor = load_processor()
    model = load_model()
    train(model, processor, read_split(data, "train"))
    model.save_pretrained(out / "adapters")

    for split in read_lines(data / "to_translate.txt"):
        write_translations(model, processor, read_split(data, split), out / f"{split}.txt")
    for split in read_lines(data / "to_score.txt"):
        write_losses(model, processor, read_split(data, split), out / f"{split}.nll")


if __name__ == "__main__":
    main(data=Path(sys.argv[1]), out=Path(sys.argv[2]), seed=int(sys.argv[3]))
