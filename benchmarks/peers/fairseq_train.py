"""fairseq's own trainer on the benchmark's batches."""

import sys
from pathlib import Path

import torch
from fairseq.data.language_pair_dataset import collate
from fairseq.trainer import Trainer
from fairseq_model import build
from serving import serve

job, settings, task, model = build(Path(sys.argv[1]))
trainer = Trainer(settings, task, model, task.build_criterion(settings.criterion))


def sample(pairs):
    rows = [
        {"id": row, "source": torch.tensor(source), "target": torch.tensor(target)}
        for row, (source, target) in enumerate(pairs)
    ]
    return collate(rows, pad_idx=1, eos_idx=2)


updates = [list(map(sample, update)) for update in job["updates"]]
serve(lambda index: trainer.train_step(updates[index]) and None)
