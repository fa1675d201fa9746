"""A vision-language model, tiny and random, against transformers used plainly."""

import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from mmt.auditing import hub_model
from mmt.auditing.lookup import audited_system
from mmt.auditing.options import PROMPT
from mmt.data.text import read_lines
from mmt.store.folders import TrialFolder
from mmt.trial.kinds import resolve_trial
from tests.toys import CPU

TEMPLATE = (
    "<s>{% for turn in messages %}{{ turn.role }}:{% for part in turn.content %}"
    "{{ '<image>' if part.type == 'image' else ' ' + part.text }}{% endfor %}<end_of_utterance>\n"
    "{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}"
)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory, painted):
    import transformers as hf
    from tokenizers import ByteLevelBPETokenizer

    folder, words = tmp_path_factory.mktemp("tiny"), ByteLevelBPETokenizer()
    texts = [path.read_text() for path in painted.glob("data/task1/raw/*")]
    words.train_from_iterator([*texts, PROMPT] * 2, 400, show_progress=False)
    ends = {"bos_token": "<s>", "eos_token": "<end_of_utterance>", "pad_token": "<pad>"}
    tokenizer = hf.PreTrainedTokenizerFast(tokenizer_object=words._tokenizer, **ends)
    sizes = {"size": {"longest_edge": 32}, "max_image_size": {"longest_edge": 16}}
    images = hf.Idefics3ImageProcessor(**sizes)
    processor = hf.Idefics3Processor(images, tokenizer, image_seq_len=4, chat_template=TEMPLATE)
    shape = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    shape |= {"num_attention_heads": 2, "initializer_range": 0.5}
    config = hf.Idefics3Config(
        vision_config=shape | {"image_size": 16, "patch_size": 4},
        text_config=shape | {"model_type": "llama", "vocab_size": len(tokenizer)},
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        pad_token_id=tokenizer.pad_token_id,
        scale_factor=2,
        initializer_range=0.5,
    )
    torch.manual_seed(0)
    model = hf.Idefics3ForConditionalGeneration(config)
    model.generation_config.forced_eos_token_id = tokenizer.eos_token_id  # or it would never end
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


def plainly(name, source, target, photo, tokens):
    """The reply, and the target's mean NLL with its end."""
    import transformers as hf

    processor = hf.AutoProcessor.from_pretrained(name, do_image_splitting=False)
    model = hf.AutoModelForImageTextToText.from_pretrained(name, dtype=torch.float32)
    text = PROMPT.format(source=source, source_language="English", target_language="German")
    content = [{"type": "image", "image": photo}] * bool(photo) + [{"type": "text", "text": text}]
    asking = [{"role": "user", "content": content}]
    answer = {"role": "assistant", "content": [{"type": "text", "text": target}]}
    options = {"tokenize": True, "return_dict": True, "return_tensors": "pt"}
    asked = processor.apply_chat_template(asking, add_generation_prompt=True, **options)
    whole = processor.apply_chat_template([*asking, answer], **options)
    labels, start = whole["input_ids"].clone(), asked["input_ids"].shape[1]
    end = (labels[0] == processor.tokenizer.eos_token_id).nonzero().max()
    labels[0, :start] = labels[0, end + 1 :] = -100
    reply = model.generate(**asked, do_sample=False, max_new_tokens=tokens)[0, start:]
    return processor.decode(reply, skip_special_tokens=True), model(
        **whole, labels=labels
    ).loss.item()


def test_it_agrees_with_transformers_and_encodes_each_photo_once(tiny, painted, tmp_path, mmt):
    towers = []
    hook = torch.nn.modules.module.register_module_forward_hook(
        lambda module, *_: towers.append(type(module).__name__)
    )
    keys = ["--set", "reply_tokens=8", "--set", "audit_splits=val", "--set", "audit_shuffles=2"]
    with hook:
        done = mmt("audit", f"hf:{tiny}", "--data", painted, "--out", tmp_path, "--json", *keys)
    assert done.returncode == 0, done.stderr
    assert towers.count("Idefics3VisionTransformer") == 4 + 2  # with the blank and the noise

    found = json.loads(done.stdout)
    figures = TrialFolder(tmp_path / "trials" / found["id"]).figures()["val"]
    stored = next(tmp_path.glob("stages/*/answers.jsonl")).read_text().split("\n")[1:]
    source, target = (
        read_lines(painted / f"data/task1/raw/val.{each}")[1] for each in ("en", "de")
    )
    photo = Image.open(painted / "images/val1.png")
    for image, (nats, tokens) in [(photo, figures.nll[1]), (None, figures.none_nll[0, 1])]:
        reply, loss = plainly(tiny, source, target, image, 8)
        assert nats / tokens == pytest.approx(loss, abs=1e-4)
        assert reply.strip() in [json.loads(line)["answer"] for line in stored]
    assert (
        not np.allclose(figures.nll, figures.wrong_nll) and found["dependence"]["metric"] == "nll"
    )
    assert found["gain"] == "incomplete"


@pytest.mark.parametrize("can_batch", [True, False])
def test_a_batch_gives_what_one_sentence_at_a_time_gives(tiny, painted, monkeypatch, can_batch):
    sources, targets = (read_lines(painted / f"data/task1/raw/test.{x}") for x in ("en", "de"))
    sources = [" ".join(line.split()[: 1 + row % 5]) for row, line in enumerate(sources)]
    targets = [" ".join(line.split()[row % 3 :]) for row, line in enumerate(targets)]
    photos = [Image.open(painted / f"images/test{row // 2}.png") for row in range(6)] + [None] * 2
    if not can_batch:
        real = hub_model.last_logits
        monkeypatch.setattr(hub_model, "last_logits", lambda *given: real(*given) + 1)

    def answers(batch):
        subject = audited_system(
            resolve_trial({"audit": f"hf:{tiny}", "audit_batch": batch, "reply_tokens": 12})
        )
        subject.start(CPU)
        # Common tokens end a reply too, so that the replies end one after another.
        subject.model.generation_config.eos_token_id = list(range(0, 400, 9))
        found = subject.translate(sources, photos), subject.nll(sources, targets, photos)
        assert list(subject._can_batch.values()) == (
            [can_batch] * (1 + can_batch) if batch > 1 else []
        )
        return found

    (replies, nll), (alone, nll_alone) = answers(8), answers(1)
    assert replies == alone and len({len(reply) for reply in replies}) > 3
    np.testing.assert_allclose(nll, nll_alone, rtol=1e-4)


def changed_copy(tiny, folder, name, change):
    shutil.copytree(tiny, folder)
    (folder / name).write_text(change((folder / name).read_text()))
    return f"hf:{folder}"


def test_a_reply_that_never_ends_is_cut(tiny, painted, tmp_path, mmt):
    model = changed_copy(tiny, tmp_path / "model", "generation_config.json", lambda _: "{}")
    done = mmt("audit", model, "--data", painted, "--out", tmp_path, "--set", "reply_tokens=3")
    assert done.returncode == 2 and "8 were cut short, so raise reply_tokens" in done.stderr


def test_a_template_that_writes_no_end_is_scored_with_one_and_without_its_space(tiny, tmp_path):
    def like_llava(template):
        ending = "{{ ' ' if turn.role == 'assistant' else '<end_of_utterance>\\n' }}"
        return template.replace("<end_of_utterance>\n", ending)

    def nll(name):
        subject = audited_system(resolve_trial({"audit": name}))
        subject.start(CPU)
        return subject.nll(["The dog."], ["Der Hund."], [None])[0]

    endless = changed_copy(tiny, tmp_path / "model", "chat_template.jinja", like_llava)
    assert nll(endless) == pytest.approx(nll(f"hf:{tiny}"))


def test_a_model_that_takes_no_images_is_named(bert, painted, tmp_path, mmt):
    done = mmt("audit", f"hf:{bert}", "--data", painted, "--out", tmp_path)
    assert done.returncode == 2 and "no chat model that takes images" in done.stderr


def test_an_adapter_is_merged_into_its_base(tiny, tmp_path):
    import peft
    import transformers as hf

    def nll(folder):
        subject = audited_system(resolve_trial({"audit": f"hf:{folder}"}))
        subject.start(CPU)
        return subject.nll(["The dog."], ["Der Hund."], [None])[0]

    lora = peft.LoraConfig(target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    adapted = peft.get_peft_model(hf.AutoModelForImageTextToText.from_pretrained(tiny), lora)
    adapted.save_pretrained(tmp_path / "adapter")
    adapted.merge_and_unload().save_pretrained(shutil.copytree(tiny, tmp_path / "merged"))
    assert nll(tmp_path / "adapter") == pytest.approx(nll(tmp_path / "merged"))
    assert nll(tmp_path / "adapter") != pytest.approx(nll(tiny))
