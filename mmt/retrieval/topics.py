"""UVR's lookup table: each caption's most telling terms point to its image."""

import numpy as np

from mmt.data.masking import MASK

BLOCK_SENTENCES = 256


def _terms(sentence: str) -> list[str]:
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    words = sentence.lower().split()
    return [
        word
        for word in words
        if word[0].isalnum() and word != MASK and word not in ENGLISH_STOP_WORDS
    ]


class TopicTable:
    def __init__(self, captions: list[str], image_of_caption: np.ndarray, terms: int) -> None:
        from scipy.sparse import csr_array
        from sklearn.feature_extraction.text import TfidfVectorizer

        self._terms = terms
        self._tf_idf = TfidfVectorizer(analyzer=_terms).fit(captions)
        rows = np.arange(len(captions))
        images = csr_array((np.ones(len(rows)), (rows, image_of_caption)))
        self._pointers = (self._topics(captions).T @ images).tocsr()  # terms x images

    def _topics(self, sentences: list[str]) -> np.ndarray:
        """A sparse sentences x terms matrix, with a one at each sentence's top terms."""
        weights = self._tf_idf.transform(sentences).sorted_indices()
        for start, end in zip(weights.indptr[:-1], weights.indptr[1:], strict=True):
            order = np.argsort(-weights.data[start:end], kind="stable")
            weights.data[start + order] = np.arange(end - start) < self._terms
        weights.eliminate_zeros()
        return weights

    def look_up(self, sentences: list[str], count: int) -> np.ndarray:
        """The images that each sentence's topics point to most, earliest first; -1 fills up."""
        found = np.full((len(sentences), count), -1)
        for start in range(0, len(sentences), BLOCK_SENTENCES):
            block = sentences[start : start + BLOCK_SENTENCES]
            votes = (self._topics(block) @ self._pointers).tocsr()
            for row, span in enumerate(map(slice, votes.indptr[:-1], votes.indptr[1:]), start):
                images = votes.indices[span]
                best = images[np.argsort(images - votes.data[span] * votes.shape[1])[:count]]
                found[row, : len(best)] = best
        return found
