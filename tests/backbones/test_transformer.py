"""The whole Transformer against transformers' FSMT, which is a port of fairseq's."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F
from transformers import FSMTConfig, FSMTForConditionalGeneration

from mmt.data.batching import shift_right
from mmt.data.vocabulary import PAD
from tests.toys import toy_trainer

SIZES = {"layers": 2, "width": 24, "feed_forward": 40, "heads": 3}


def their_names(model):
    """Each of FSMT's weights, as a view of ours, so that gradients reach ours."""
    backbone, weights = model.backbone, {}

    def add(name, module, parts=("",)):
        for kind in ("weight", "bias"):
            for part, piece in zip(parts, getattr(module, kind).chunk(len(parts)), strict=True):
                weights[f"{name}{part}.{kind}"] = piece

    for side in ("encoder", "decoder"):
        weights[f"model.{side}.embed_tokens.weight"] = backbone.embedding.weight
        for n, layer in enumerate(getattr(backbone, side)):
            name = f"model.{side}.layers.{n}"
            add(f"{name}.self_attn.", layer.attention.projection, ["q_proj", "k_proj", "v_proj"])
            add(f"{name}.self_attn.out_proj", layer.attention.output)
            add(f"{name}.self_attn_layer_norm", layer.after_attention.norm)
            add(f"{name}.fc1", layer.expand)
            add(f"{name}.fc2", layer.contract)
            add(f"{name}.final_layer_norm", layer.after_feed_forward.norm)
            if side == "decoder":
                add(f"{name}.encoder_attn.q_proj", layer.readers[0].query)
                add(f"{name}.encoder_attn.", layer.readers[0].key_value, ["k_proj", "v_proj"])
                add(f"{name}.encoder_attn.out_proj", layer.readers[0].output)
                add(f"{name}.encoder_attn_layer_norm", layer.after_readers[0].norm)
    return weights | {"model.decoder.output_projection.weight": backbone.embedding.weight}


def test_the_loss_and_every_gradient_equal_those_of_fsmt(world):
    trainer = toy_trainer(world, **SIZES)
    model, batch = trainer.learner.actor.eval(), trainer.learner.examples.batch(np.arange(12))
    for parameter in model.parameters():  # or biases of 0 and gains of 1 would hide a swap
        parameter.data += 0.1 * torch.randn_like(parameter)
    mask, words = batch.target != PAD, len(trainer.translator.codec.target)
    assert not mask.all() and (batch.source == PAD).any()

    names = {"layers": "layers", "ffn_dim": "feed_forward", "attention_heads": "heads"}
    sizes = {f"{s}_{k}": SIZES[v] for s in ("encoder", "decoder") for k, v in names.items()}
    sizes |= {"src_vocab_size": words, "tgt_vocab_size": words, "d_model": SIZES["width"]}
    theirs = FSMTForConditionalGeneration(FSMTConfig(**sizes, tie_word_embeddings=False)).eval()
    weights = their_names(model)
    assert all("positions" in name for name in theirs.state_dict().keys() - weights.keys())
    given = {"input_ids": batch.source, "attention_mask": batch.source != PAD, "use_cache": False}
    given["decoder_input_ids"] = shift_right(batch.target)
    logits = torch.func.functional_call(theirs, weights, (), given, tie_weights=False).logits
    expected = F.cross_entropy(
        logits[mask], batch.target[mask], label_smoothing=0.1, reduction="sum"
    )

    loss = model.loss(batch, mask, mask, 0.1)[0]
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
    ours, wanted = (torch.autograd.grad(each, [*model.parameters()]) for each in (loss, expected))
    torch.testing.assert_close(ours, wanted, atol=1e-3, rtol=1e-3)
