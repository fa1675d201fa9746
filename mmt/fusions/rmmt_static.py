"""UVR's attention over the images that the frozen dense retriever ranks first (Wu et al.)."""

import torch

from mmt.data.batching import Rows
from mmt.fusions.uvr import AttendingRetrieved
from mmt.retrieval.dense import DenseOptions
from mmt.vision.banks import Bank


class RmmtStatic(AttendingRetrieved):
    options = DenseOptions
    dense = True

    def inputs(self, sentences: list[str], images: Bank | None) -> dict[str, Rows]:
        retriever = self.pool.dense()
        vectors = torch.from_numpy(retriever.encoder.encode(sentences))
        rows = retriever.towers.rank(vectors, torch.from_numpy(retriever.images), self.count)
        return {"retrieved": rows.numpy()}

    def figures(self) -> dict[str, float]:
        retriever = self.pool.dense()
        return retriever.towers.recall(retriever.held_out)
