"""Real models and tokenisers of each pretrained family, tiny and random."""

import json

import sentencepiece
import torch
import transformers as tf

from mmt.trial.data_folder import DataFolder

FAMILIES = ("t5", "marian", "mbart", "mbart50", "m2m100", "nllb")
LANGUAGES = {"mbart": ("en_XX", "de_DE"), "mbart50": ("en_XX", "de_DE"), "m2m100": ("en", "de")}
LANGUAGES["nllb"] = ("eng_Latn", "deu_Latn")
PROMPT = "the singer: "
SIDE = {"layers": 2, "ffn_dim": 32, "attention_heads": 2}


def learn_pieces(folder, world):
    train = DataFolder(world).splits("en-de")["train"]
    text = [f"{line.capitalize()} :" for line in train.source + train.target]
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(text), model_prefix=folder / "pieces", vocab_size=90, minloglevel=2
    )
    pieces = sentencepiece.SentencePieceProcessor(str(folder / "pieces.model"))
    return [(pieces.id_to_piece(n), pieces.get_score(n)) for n in range(3, len(pieces))]


def tokenizer_of(family, folder, pieces):
    def with_first(*specials):
        return [(each, 0.0) for each in specials] + pieces

    def numbered(tokens):
        (folder / "vocab.json").write_text(json.dumps({t: n for n, (t, _) in enumerate(tokens)}))
        return str(folder / "vocab.json")

    spm, usual = str(folder.parent / "pieces.model"), with_first("<s>", "<pad>", "</s>", "<unk>")
    if family == "t5":
        extra = [("<extra_id_1>", 0.0), ("<extra_id_0>", 0.0)]
        return tf.T5Tokenizer(vocab=with_first("<pad>", "</s>", "<unk>") + extra, extra_ids=2)
    if family == "marian":
        vocabulary = numbered([*with_first("</s>", "<unk>"), ("<pad>", 0.0)])
        return tf.MarianTokenizer(spm, spm, vocabulary, source_lang="en", target_lang="de")
    if family == "m2m100":
        return tf.M2M100Tokenizer(numbered(usual), spm)
    if family == "nllb":
        letters = sorted({letter for piece, _ in pieces for letter in piece})
        tokens = ["<s>", "<pad>", "</s>", "<unk>", *letters, *LANGUAGES["nllb"], "fra_Latn"]
        codes = {"extra_special_tokens": tokens[-3:]}
        return tf.NllbTokenizer({token: n for n, token in enumerate(tokens)}, [], **codes)
    kind = tf.MBartTokenizer if family == "mbart" else tf.MBart50Tokenizer
    return kind(vocab=usual)


def write_model(family, folder, pieces):
    folder.mkdir()
    tokenizer = tokenizer_of(family, folder, pieces)
    torch.manual_seed(0)
    ids = {"pad_token_id": tokenizer.pad_token_id, "eos_token_id": tokenizer.eos_token_id}
    start = ids["pad_token_id" if family in ("t5", "marian") else "eos_token_id"]
    words = max(tokenizer.get_vocab().values()) + 1 + 110 * (family == "m2m100")
    ids |= {"vocab_size": words, "d_model": 16, "decoder_start_token_id": start}
    if family == "t5":
        tasks = {"translation_en_to_de": {"prefix": PROMPT}}
        config = tf.T5Config(**ids, d_kv=8, d_ff=32, num_layers=2, num_heads=2)
        config.task_specific_params = tasks
    else:
        kind = {"marian": tf.MarianConfig, "mbart": tf.MBartConfig, "mbart50": tf.MBartConfig}
        sizes = {f"{side}_{k}": v for side in ("encoder", "decoder") for k, v in SIDE.items()}
        sizes |= {"scale_embedding": True, "init_std": 0.5, "max_position_embeddings": 128}
        config = kind.get(family, tf.M2M100Config)(**ids, **sizes)
    model = tf.AutoModelForSeq2SeqLM.from_config(config)
    for name, values in model.state_dict().items():
        if name == "final_logits_bias" or (family == "t5" and "Attention.o" in name):
            values.normal_()  # so that a translation depends on its source
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
