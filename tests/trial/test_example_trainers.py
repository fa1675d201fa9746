"""The trainers in docs/trainers, on the folders that `mmt controls` writes for them."""

import os
import runpy
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image

from mmt.data.text import read_lines
from tests.auditing.conftest import painted  # noqa: F401  (a fixture)
from tests.auditing.test_hub_model import TEMPLATE
from tests.toys import ROOT, flags

TRAINERS = ROOT / "docs/trainers"

# A stand-in for the three programs of Wu et al.'s release, which needs Python 3.7. It follows their
# conventions. It "translates" a sentence into its own subwords and the sum of its features.
FORK = """
import json, sys
from pathlib import Path
import numpy as np

def flag(name):
    return sys.argv[sys.argv.index(name) + 1] if name in sys.argv else None

program = Path(sys.argv[0]).stem
if program == "preprocess":
    Path(flag("--destdir")).mkdir()
    subsets = {}
    for number, prefix in enumerate(flag("--testpref").split(",")):
        files = [Path(f"{prefix}.{end}") for end in ("en", "de", "vision.en")]
        sides = [file.read_text().splitlines() for file in files]
        subsets[f"test{number or ''}"] = list(zip(*sides, strict=True))
    Path("binary/subsets").write_text(json.dumps(subsets))
elif program == "train":
    Path("trained").write_text(json.dumps([flag("--visual_feature_file"), flag("--seed")]))
else:
    table, _ = json.loads(Path("trained").read_text())
    lines = json.loads(Path("binary/subsets").read_text())[flag("--gen-subset")]
    print("| loading model")
    for number, (source, target, row) in reversed(list(enumerate(lines))):
        image = np.load(table)[int(row) - 1].sum() if table else 0
        print(f"H-{number}\\t-1.0\\t{source} {image}")
        print(f"P-{number}\\t" + " ".join(["-0.5"] * len(target.split()) + [f"-{number}"]))
"""


def job_for(mmt, data, folder, system, **keys):
    done = mmt("controls", "--data", data, "--to", folder, "--seeds", 2, *flags(**keys))
    assert done.returncode == 0, done.stderr
    return folder / system / "seed-2"


def test_the_fairseq_trainer_keeps_each_line_with_its_image_and_its_score(world, tmp_path, mmt):
    fork = tmp_path / "my fork"
    fork.mkdir()
    for program in ("preprocess", "train", "generate"):
        (fork / f"{program}.py").write_text(FORK)
    job = job_for(mmt, world, tmp_path / "jobs", "right", audit_shuffles=1)
    options = {"TRAINER_REPO": str(fork), "TRAINER_PYTHON": sys.executable, "TRAINER_MERGES": "20"}
    (job / "out/binary").mkdir()  # as a run that was stopped leaves it

    command = [job / "job.sh", TRAINERS / "fairseq.sh"]
    done = subprocess.run(command, env=os.environ | options, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert (job / "out/trained").read_text().endswith('"2"]')

    splits = read_lines(job / "data/to_translate.txt")
    assert splits == ["val", "test", "test_wrong1"]
    for split in splits:
        printed = (job / f"out/{split}.txt").read_text().splitlines()
        found = [line.split("\t")[2] for line in reversed(printed) if line.startswith("H-")]
        sources = read_lines(job / f"data/{split}.en")
        images = np.load(job / f"data/features/{split}.npy")
        expected = [f"{line} {row.sum()}" for line, row in zip(sources, images, strict=True)]
        assert [line.replace("@@ ", "") for line in found] == expected

    subwords = np.array([len(line.split()) for line in read_lines(job / "out/text/val.de")])
    nats, tokens = np.loadtxt(job / "out/val.nll").T
    assert nats.tolist() == (0.5 * subwords + np.arange(len(subwords))).tolist()
    assert tokens.tolist() == (subwords + 1).tolist()


@pytest.fixture(scope="module")
def smolvlm(tmp_path_factory, painted):  # noqa: F811
    """A tiny random model with SmolVLM's patches, so that 128 pixels make four tokens."""
    import transformers as hf
    from tokenizers import ByteLevelBPETokenizer

    folder = tmp_path_factory.mktemp("smolvlm")
    words = ByteLevelBPETokenizer()
    texts = [path.read_text() for path in painted.glob("data/task1/raw/*")]
    words.train_from_iterator(texts, 300, show_progress=False)
    ends = {"bos_token": "<s>", "eos_token": "<end_of_utterance>", "pad_token": "<pad>"}
    tokenizer = hf.PreTrainedTokenizerFast(tokenizer_object=words._tokenizer, **ends)
    images = hf.Idefics3ImageProcessor(
        size={"longest_edge": 128}, max_image_size={"longest_edge": 128}, do_image_splitting=False
    )
    processor = hf.Idefics3Processor(images, tokenizer, image_seq_len=4, chat_template=TEMPLATE)
    shape = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    shape |= {"num_attention_heads": 2, "initializer_range": 0.5}
    config = hf.Idefics3Config(
        vision_config=shape | {"image_size": 128, "patch_size": 16},
        text_config=shape | {"model_type": "llama", "vocab_size": len(tokenizer)},
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        pad_token_id=tokenizer.pad_token_id,
        scale_factor=4,
        initializer_range=0.5,
    )
    torch.manual_seed(0)
    hf.Idefics3ForConditionalGeneration(config).save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


def plainly(model, processor, source, target, photo):
    """One sentence's reply, summed NLL and tokens, by transformers' own loss and no padding."""
    content = [{"type": "image", "image": photo}] if photo else []
    content.append({"type": "text", "text": f"Translate from English to German: {source}"})
    asking = [{"role": "user", "content": content}]
    answer = {"role": "assistant", "content": [{"type": "text", "text": target}]}
    options = {"tokenize": True, "return_dict": True, "return_tensors": "pt"}
    asked = processor.apply_chat_template(asking, add_generation_prompt=True, **options)
    whole = processor.apply_chat_template([*asking, answer], **options)

    start = asked["input_ids"].shape[1]
    labels = whole["input_ids"].clone()
    labels[0, :start] = labels[0, -1] = -100  # The template ends in a line break.
    tokens = int((labels != -100).sum())
    reply = model.generate(**asked, do_sample=False, max_new_tokens=4)[0, start:]
    words = processor.decode(reply, skip_special_tokens=True).split()
    return words, model(**whole, labels=labels).loss.item() * tokens, tokens


@pytest.mark.parametrize(("system", "images"), [("right", "photos"), ("text-only", "none")])
def test_the_lora_trainer_learns_and_agrees_with_transformers(
    painted,  # noqa: F811
    smolvlm,
    tmp_path,
    mmt,
    monkeypatch,
    system,
    images,
):
    import transformers as hf
    from peft import PeftModel

    job = job_for(mmt, painted, tmp_path / "jobs", system, features="photos", trainer_raw=True)
    data, out = job / "data", job / "out"
    # The corpus's sentences are all of one length, and a batch should have padding.
    for language in ("en", "de"):
        lines = read_lines(data / f"val.{language}")
        shortened = [" ".join(line.split()[: 2 + row]) for row, line in enumerate(lines)]
        (data / f"val.{language}").write_text("\n".join(shortened) + "\n")

    variables = {"MMT_SRC": "en", "MMT_TGT": "de", "MMT_IMAGES": images, "MMT_DEVICE": "cpu"}
    options = {"MODEL": smolvlm, "PIXELS": 128, "LR": 0.01, "EPOCHS": 5, "MAX_NEW_TOKENS": 4}
    for name, value in options.items():
        variables[f"TRAINER_{name}"] = str(value)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(sys, "argv", ["lora.py", str(data), str(out), "2"])
    runpy.run_path(str(TRAINERS / "lora.py"), run_name="__main__")

    processor = hf.AutoProcessor.from_pretrained(smolvlm)
    base = hf.AutoModelForImageTextToText.from_pretrained(smolvlm)
    model = PeftModel.from_pretrained(base, out / "adapters")
    assert not any("vision" in name for name in model.state_dict() if "lora" in name)

    replies = (out / "val.txt").read_text().split("\n")
    scores = np.loadtxt(out / "val.nll")
    pairs = zip(read_lines(data / "val.en"), read_lines(data / "val.de"), strict=True)
    nats_before = 0
    for row, (source, target) in enumerate(pairs):
        photo = Image.open(painted / f"images/val{row}.png") if images == "photos" else None
        words, nats, tokens = plainly(model, processor, source, target, photo)
        assert replies[row].split() == words
        assert scores[row] == pytest.approx([nats, tokens], rel=1e-4)
        with model.disable_adapter():
            nats_before += plainly(model, processor, source, target, photo)[1]
    assert scores[:, 0].sum() < 0.95 * nats_before

    for split in read_lines(data / "to_translate.txt"):
        assert (out / f"{split}.txt").read_text().count("\n") == len(
            read_lines(data / f"{split}.en")
        )


def test_the_grid_plans_the_documented_command_for_photos(painted, tmp_path, mmt_grid):  # noqa: F811
    keys = flags(trainer=TRAINERS / "lora.py", features="photos", trainer_raw=True, seed="1,2")
    places = ["--data", painted, "--out", tmp_path]
    done = mmt_grid("--space", "own-trainer", *places, *keys, "--dry-run")
    assert done.returncode == 0, done.stderr
    assert "8 cells" in done.stdout + done.stderr
