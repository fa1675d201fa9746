"""A backbone whose special ids are not ours, as a pretrained one's are not."""

import pytest
import torch

from mmt import api
from tests.toys import plug_in, toy_trainer, toy_trial

# The same Transformer with its vocabulary backwards, so that padding and the end come last.
BACKWARDS = """
from mmt.data.vocabulary import Codec, Specials

class BackwardsCodec(Codec):
    @property
    def specials(self):
        last = len(self.target) - 1
        return Specials(last - 1, last - 2, last - 2, (last, last - 1))

    def encode_source(self, sentence):
        return [len(self.source) - 1 - i for i in super().encode_source(sentence)]

    def encode_target(self, sentence):
        return [len(self.target) - 1 - i for i in super().encode_target(sentence)]

    def words(self, ids):
        tokens = [self.target.tokens[-1 - i] for i in ids if i != self.specials.end]
        return self.segmenter.join(tokens)

class Backwards(Transformer):
    codec = BackwardsCodec

    def __init__(self, *given):
        super().__init__(*given)
        self.embedding.weight.data = self.embedding.weight.data.flip(0)
"""


def test_renumbering_the_vocabulary_changes_no_loss_and_no_translation(world, tmp_path):
    backbones = ["transformer", plug_in(tmp_path, BACKWARDS)]
    ours, theirs = (toy_trial(world, tmp_path, backbone=each, max_epochs=4) for each in backbones)
    assert theirs["scores"]["test"] == pytest.approx(ours["scores"]["test"], rel=1e-3)
    first, second = (
        api.load(each["model"], trust_code=True).translate(["the singer .", "a"], n_best=4)
        for each in (ours, theirs)
    )
    assert [[t for t, _ in each.n_best] for each in first] == [
        [t for t, _ in each.n_best] for each in second
    ]


def test_a_sample_ends_at_the_codecs_end(world, tmp_path):
    trainer = toy_trainer(world, backbone=plug_in(tmp_path, BACKWARDS))
    model, specials = trainer.learner.actor.eval(), trainer.translator.codec.specials
    samples, lengths = model.sample(trainer.learner.examples.batch(trainer.rows), 100)
    ended = lengths < 100
    assert ended.any() and (samples[ended, lengths[ended] - 1] == specials.end).all()
    assert (samples[torch.arange(100) >= lengths[:, None]] == specials.pad).all()
