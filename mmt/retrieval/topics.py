"""The topic-image lookup table of UVR (Zhang et al.'s Universal Visual Representation).

A sentence's *topics* are its words with the highest TF-IDF. The table counts how often each word is
a topic of a training caption of each image. To find images for a new sentence, each of its topics
votes for images by those counts. `mmt/fusions/uvr.py` gives the winners to the translator.

scikit-learn and scipy are imported only when a table is used, because their import is slow.
"""

import numpy as np

from mmt.data.masking import MASK

BLOCK_SENTENCES = 256  # looked up at once, which bounds the memory of their votes
NO_IMAGE = -1


def _content_words(sentence: str) -> list[str]:
    """Return the words that could be topics: no punctuation, hidden word or English stop word."""
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    words = []
    for word in sentence.lower().split():
        if word[0].isalnum() and word != MASK and word not in ENGLISH_STOP_WORDS:
            words.append(word)
    return words


class TopicTable:
    """Finds the training images whose captions share topics with a sentence."""

    def __init__(self, captions: list[str], image_of_caption: np.ndarray, terms: int) -> None:
        """Build the table from the training captions. A sentence has up to `terms` topics."""
        from scipy.sparse import csr_array
        from sklearn.feature_extraction.text import TfidfVectorizer

        self._topics_per_sentence = terms
        self._tf_idf = TfidfVectorizer(analyzer=_content_words).fit(captions)

        # (captions, images), with a one at each caption's image
        rows = np.arange(len(captions))
        caption_images = csr_array((np.ones(len(rows)), (rows, image_of_caption)))
        self._counts = (self._topics(captions).T @ caption_images).tocsr()  # (words, images)

    def _topics(self, sentences: list[str]) -> np.ndarray:
        """Return a sparse (sentences, words) matrix with a one at each sentence's topics."""
        # The indices are sorted, so that a tie goes to the word that is first in the alphabet.
        weights = self._tf_idf.transform(sentences).sorted_indices()
        for row in range(len(sentences)):
            # This is a view, so the row's TF-IDF weights are overwritten in the matrix.
            row_weights = weights.data[weights.indptr[row] : weights.indptr[row + 1]]
            heaviest_first = np.argsort(-row_weights, kind="stable")
            row_weights[:] = 0
            row_weights[heaviest_first[: self._topics_per_sentence]] = 1
        weights.eliminate_zeros()
        return weights

    def look_up(self, sentences: list[str], count: int) -> np.ndarray:
        """Return the numbers of the `count` images with the most votes, for each sentence.

        A tie goes to the earlier image. If too few images get a vote, the row ends in NO_IMAGE.
        """
        retrieved = np.full((len(sentences), count), NO_IMAGE)
        for start in range(0, len(sentences), BLOCK_SENTENCES):
            block = sentences[start : start + BLOCK_SENTENCES]
            votes = (self._topics(block) @ self._counts).tocsr()  # (sentences, images)
            image_count = votes.shape[1]
            for row in range(len(block)):
                span = slice(votes.indptr[row], votes.indptr[row + 1])
                images = votes.indices[span]
                # One sort key does both: a single vote outweighs any difference in number.
                order = np.argsort(images - votes.data[span] * image_count)
                best = images[order[:count]]
                retrieved[start + row, : len(best)] = best
        return retrieved
