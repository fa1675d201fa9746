"""Beam search by fairseq or CTranslate2, with our weights."""

import sys
from pathlib import Path

import ctranslate2
import torch
from fairseq.data.data_utils import collate_tokens
from fairseq.sequence_generator import SequenceGenerator
from fairseq_model import build
from serving import serve

BEAM = 5
folder = Path(sys.argv[1])
job, settings, task, model = build(folder)
missing, unexpected = torch.nn.Module.load_state_dict(
    model, torch.load(folder / "weights.pt"), strict=False
)
unused = ("version", "_float_tensor", "in_proj", "out_proj_", "fc1_", "fc2_")
assert not unexpected and all(any(part in name for part in unused) for name in missing), missing
for layer in model.eval().encoder.layers:
    layer.can_use_fastpath = False
sources, tokens = job["sources"], job["tokens"]


def with_fairseq(batch_sentences):
    generator = SequenceGenerator([model], task.target_dictionary, BEAM, max_len_a=2, max_len_b=8)
    order, found = sorted(range(len(sources)), key=lambda row: len(sources[row])), {}
    for start in range(0, len(order), batch_sentences):
        rows = order[start : start + batch_sentences]
        padded = collate_tokens([torch.tensor(sources[row]) for row in rows], 1, 2, left_pad=True)
        inputs = {"src_tokens": padded, "src_lengths": padded.ne(1).sum(1)}
        for row, best in zip(rows, generator.generate([model], {"net_input": inputs}), strict=True):
            found[row] = best[0]["tokens"].tolist()[:-1]
    return [found[row] for row in range(len(sources))]


@torch.no_grad()
def converted():
    from ctranslate2.converters import fairseq as converter

    spec = converter._get_model_spec(settings.model)
    converter.set_transformer_encoder(spec.encoder, model.encoder)
    converter.set_transformer_decoder(spec.decoder, model.decoder)
    spec.config.decoder_start_token, spec.config.add_source_eos = "</s>", True
    spec.register_source_vocabulary(tokens)
    spec.register_target_vocabulary(tokens)
    spec.validate()
    spec.optimize(quantization="int8" if sys.argv[2] == "int8" else "float32")
    (folder / sys.argv[2]).mkdir()
    spec.save(str(folder / sys.argv[2]))
    return ctranslate2.Translator(str(folder / sys.argv[2]), intra_threads=job["threads"])


def with_ctranslate2(batch_sentences):
    results = translator.translate_batch(
        [[tokens[i] for i in source[:-1]] for source in sources],
        beam_size=BEAM,
        max_batch_size=batch_sentences,
        max_decoding_length=2 * max(map(len, sources)) + 8,
    )
    return [[ids[token] for token in result.hypotheses[0]] for result in results]


if sys.argv[2] == "fairseq":
    serve(with_fairseq)
else:
    translator, ids = converted(), {token: i for i, token in enumerate(tokens)}
    serve(with_ctranslate2)
