// The words of a sentence in any script: finding them, comparing two sentences, and searching.
// `changes.js` uses this for its list of the translations that a wrong image changed.
const Words = (() => {
  // Japanese, Chinese and Thai put no spaces between words, so the browser's dictionary finds them.
  const segmenter = Intl.Segmenter && new Intl.Segmenter("en", { granularity: "word" });
  const UNSPACED = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}\p{sc=Myanmar}\p{sc=Tibetan}ー]/u;
  const LETTER = /[\p{L}\p{M}\p{N}]/u;
  const MOSES_ESCAPE = /&#?\w+;/; // such as &apos;s, which is one token
  const piecesByChunk = new Map();

  // Splits text that has no space in it into its words and punctuation marks.
  function piecesOf(chunk) {
    if (!piecesByChunk.has(chunk)) {
      let pieces = [chunk];
      if (segmenter && !MOSES_ESCAPE.test(chunk)) {
        pieces = Array.from(segmenter.segment(chunk), (piece) => piece.segment);
      } else if (UNSPACED.test(chunk)) {
        pieces = Array.from(chunk); // an old browser has no dictionary
      }
      piecesByChunk.set(chunk, pieces);
    }
    return piecesByChunk.get(chunk);
  }

  // Returns a sentence's words and punctuation marks, each with where it starts and ends.
  function split(sentence) {
    const words = [];
    for (const chunk of sentence.matchAll(/\S+/gu)) {
      let start = chunk.index;
      for (const text of piecesOf(chunk[0])) {
        words.push({ text, start, end: start + text.length });
        start += text.length;
      }
    }
    return words;
  }

  // Returns the words of each sentence that lie outside the longest sequence that both share.
  function differences(firstSentence, secondSentence) {
    const first = split(firstSentence);
    const second = split(secondSentence);
    // shared[i][j] is the length of that sequence for first[i:] and second[j:].
    const shared = Array.from({ length: first.length + 1 }, () => new Uint16Array(second.length + 1));
    for (let i = first.length - 1; i >= 0; i--) {
      for (let j = second.length - 1; j >= 0; j--) {
        const isSame = first[i].text === second[j].text;
        shared[i][j] = isSame ? shared[i + 1][j + 1] + 1 : Math.max(shared[i + 1][j], shared[i][j + 1]);
      }
    }

    const onlyInFirst = [];
    const onlyInSecond = [];
    let i = 0;
    let j = 0;
    while (i < first.length && j < second.length) {
      if (first[i].text === second[j].text) {
        i++;
        j++;
      } else if (shared[i + 1][j] >= shared[i][j + 1]) {
        onlyInFirst.push(first[i++]);
      } else {
        onlyInSecond.push(second[j++]);
      }
    }
    return [onlyInFirst.concat(first.slice(i)), onlyInSecond.concat(second.slice(j))];
  }

  // Returns a pattern that finds a typed word or phrase, in any case. Tokenised text has spaces
  // around its punctuation, and between Chinese characters, where a reader types none.
  function pattern(typed) {
    const needsSpaces = (letter) => LETTER.test(letter) && !UNSPACED.test(letter);
    let source = "";
    let previous = "";
    for (const [, space, letter] of typed.normalize().trim().matchAll(/(\s*)(\S)/gu)) {
      if (needsSpaces(previous) && needsSpaces(letter)) {
        source += space ? "\\s+" : "";
      } else if (previous) {
        source += "\\s*";
      }
      source += letter.replace(/[\\^$.*+?()[\]{}|/]/, "\\$&");
      previous = letter;
    }
    return source ? new RegExp(source, "giu") : null;
  }

  // Returns whether the pattern occurs in the sentence at a place that touches any of these words.
  function touches(pattern, sentence, words) {
    for (const match of sentence.matchAll(pattern)) {
      const end = match.index + match[0].length;
      if (words.some((word) => word.start < end && match.index < word.end)) return true;
    }
    return false;
  }

  const isWord = (text) => LETTER.test(text); // and not a punctuation mark
  return { split, differences, pattern, touches, isWord };
})();
