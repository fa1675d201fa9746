// The list of sentences that a wrong image changed. `changes.py` writes the data that this reads.
// A sentence may change with several seeds and shuffles, but it is listed once. Only one page of
// sentences is ever in the document.
(() => {
  const PAGE_LENGTH = 10;
  const MOST_LOST_WORDS = 10;
  const LEAST_WRITTEN = 5; // times a run, for a word to be listed as lost
  const FILTERS = ["seed", "shuffle", "search", "place", "order"];

  const data = JSON.parse(document.getElementById("changed-sentences").textContent);
  const texts = data.texts.map((text) => text.normalize());
  const root = document.getElementById("changes");
  const control = (name) => root.querySelector(`[name=${name}]`);

  let system; // the one that is chosen
  let changes; // all of its changes
  let sentences; // those that pass the filters, each as the list of its changes
  let page;

  // Reading the data

  // Returns one object for each sentence, seed and shuffle in which a translation changed.
  function changesOf(system) {
    const all = [];
    for (const run of system.runs) {
      for (const [row, shuffle, harm, wrong, imageRow] of run.changes) {
        const [source, masked, reference] = system.sentences[row].map((number) => texts[number]);
        all.push({
          line: row + 1, seed: run.seed, shuffle, harm, source, masked, reference,
          right: texts[run.right[row]], wrong: texts[wrong],
          photo: system.photos[row], wrongPhoto: system.photos[imageRow],
        });
      }
    }
    return all;
  }

  // Returns the words that only the right translation has, and those that only the wrong one has.
  function changedWords(change) {
    change.words ??= Words.differences(change.right, change.wrong);
    return change.words;
  }

  function countWords(sentence, counts, amount) {
    for (const { text } of Words.split(sentence)) counts.set(text, (counts.get(text) ?? 0) + amount);
  }

  // Returns the words that wrong images most often take away. Each comes with how often that
  // happens in one pass over the test set, and how often it is written with the right images.
  function lostWords(system) {
    const lost = new Map();
    const written = new Map();
    let passes = 0;
    for (const run of system.runs) {
      passes += run.shuffles;
      for (const number of run.right) countWords(texts[number], written, run.shuffles);
      for (const [row, , , wrong] of run.changes) {
        const surplus = new Map();
        countWords(texts[run.right[row]], surplus, 1);
        countWords(texts[wrong], surplus, -1);
        for (const [word, count] of surplus) {
          if (count > 0) lost.set(word, (lost.get(word) ?? 0) + count);
        }
      }
    }
    return Array.from(lost, ([word, count]) => ({ word, lost: count / passes, written: written.get(word) / passes }))
      .filter((entry) => Words.isWord(entry.word) && entry.lost >= 1 && entry.written >= LEAST_WRITTEN)
      .sort((a, b) => b.lost - a.lost)
      .slice(0, MOST_LOST_WORDS);
  }

  // Filtering and sorting

  const occursIn = (pattern, ...sentences) => sentences.some((sentence) => sentence.search(pattern) >= 0);
  const SEARCHES = {
    all: (change, pattern) => occursIn(pattern, change.source, change.reference, change.right, change.wrong),
    source: (change, pattern) => occursIn(pattern, change.source),
    reference: (change, pattern) => occursIn(pattern, change.reference),
    changed(change, pattern) {
      if (!occursIn(pattern, change.right, change.wrong)) return false; // this test is far quicker
      const [lost, gained] = changedWords(change);
      return Words.touches(pattern, change.right, lost) || Words.touches(pattern, change.wrong, gained);
    },
  };
  const ORDERS = {
    harm: (a, b) => b.harm - a.harm,
    help: (a, b) => a.harm - b.harm,
    words: (a, b) => changedWords(b).flat().length - changedWords(a).flat().length,
    line: (a, b) => a.line - b.line,
  };

  // Chooses and orders the sentences as the controls say. Each stands where its first change does.
  function applyFilters() {
    const pattern = Words.pattern(control("search").value);
    const search = SEARCHES[control("place").value];
    const isChosen = (change, name) => !control(name).value || change[name] === Number(control(name).value);
    const passing = changes.filter((change) =>
      isChosen(change, "seed") && isChosen(change, "shuffle") && (!pattern || search(change, pattern)));
    passing.sort(ORDERS[control("order").value]);

    const byLine = new Map();
    for (const change of passing) {
      if (!byLine.has(change.line)) byLine.set(change.line, []);
      byLine.get(change.line).push(change);
    }
    sentences = Array.from(byLine.values());
  }

  // Loads the system that the control names, and offers its seeds and shuffles if it has several.
  function loadSystem() {
    system = data.systems[control("system").selectedIndex];
    changes = changesOf(system);
    for (const name of ["seed", "shuffle"]) {
      const values = Array.from(new Set(changes.map((change) => change[name]))).sort((a, b) => a - b);
      control(name).replaceChildren(new Option("all", ""), ...values.map((value) => new Option(value)));
      control(name).parentElement.hidden = values.length < 2;
    }
  }

  // Drawing

  function element(tag, ...children) {
    const made = document.createElement(tag);
    made.append(...children);
    return made;
  }

  function photo(number, caption) {
    if (!number) return "";
    const image = new Image();
    image.src = `data:image/jpeg;base64,${data.photos[number]}`;
    image.alt = caption;
    return element("figure", image, element("figcaption", caption));
  }

  // Returns the parts of a sentence with these words marked. Words that touch share one mark.
  function withMarks(sentence, words) {
    const parts = [];
    let position = 0;
    for (const word of words) {
      if (parts.length && word.start === position) {
        parts.at(-1).append(word.text);
      } else {
        parts.push(sentence.slice(position, word.start), element("mark", word.text));
      }
      position = word.end;
    }
    return [...parts, sentence.slice(position)];
  }

  // Returns the parts of a masked sentence, with a count in place of each run of hidden words.
  function withCounts(masked) {
    const runs = new RegExp(`(${data.mask}(?: ${data.mask})*)`);
    return masked.split(runs).map((part) => {
      if (!part.startsWith(data.mask)) return part;
      const count = part.split(" ").length;
      return element("i", `[${count} hidden ${count === 1 ? "word" : "words"}]`);
    });
  }

  // Says what the wrong image did to the sentence's score, and in which run.
  function effectOf(change) {
    const isNll = system.harm === "NLL"; // which rises with harm, where chrF falls
    const size = Math.abs(change.harm).toFixed(2);
    const direction = change.harm >= 0 === isNll ? "rose" : "fell";
    const run = system.runLabel ? `${system.runLabel} ${change.seed}, shuffle` : "Shuffle";
    return `${run} ${change.shuffle}: ${system.harm} ${direction} by ${size}${isNll ? " nats a token" : ""}`;
  }

  // Returns one change as its two photos and its sentences. Only a sentence's first has the source.
  function drawChange(change, isFirst) {
    const list = element("dl");
    function add(term, ...parts) {
      const text = element("dd", ...parts);
      text.dir = "auto"; // for Arabic and Hebrew
      list.append(element("dt", term), text);
      return text;
    }
    if (isFirst) {
      add(`Line ${change.line}`, change.source);
      if (change.masked) add("It was given", ...withCounts(change.masked));
      add("Reference", change.reference).lang = system.language;
    }
    const [lost, gained] = changedWords(change);
    add("Right image", ...withMarks(change.right, lost)).lang = system.language;
    add("Wrong image", ...withMarks(change.wrong, gained)).lang = system.language;
    add("", element("small", effectOf(change)));

    const drawn = element("div", photo(change.photo, "Right image"), photo(change.wrongPhoto, "Wrong image"), list);
    drawn.className = "change";
    return drawn;
  }

  // Returns a sentence's first change, and a folded list of its others, which is drawn when opened.
  function drawSentence([first, ...others]) {
    const drawn = element("div", drawChange(first, true));
    drawn.className = "example";
    if (others.length) {
      const summary = element("summary", `${others.length} more ${others.length === 1 ? "change" : "changes"} of this line`);
      const folded = element("details", summary);
      folded.addEventListener("toggle", () => folded.append(...others.map((other) => drawChange(other, false))), { once: true });
      drawn.append(folded);
    }
    return drawn;
  }

  function showPage(wanted) {
    const lastPage = Math.max(0, Math.ceil(sentences.length / PAGE_LENGTH) - 1);
    page = Math.min(Math.max(wanted, 0), lastPage);
    const start = page * PAGE_LENGTH;
    const shown = sentences.slice(start, start + PAGE_LENGTH);
    root.querySelector(".examples").replaceChildren(...shown.map(drawSentence));

    const count = shown.length
      ? `${start + 1} to ${start + shown.length} of ${sentences.length} changed sentences of ${system.split}.`
      : "No changed sentence matches.";
    for (const pager of root.querySelectorAll(".pager")) {
      pager.querySelector(".count").textContent = count;
      pager.querySelector("[name=previous]").disabled = page === 0;
      pager.querySelector("[name=next]").disabled = page === lastPage;
    }
    rememberView();
  }

  function showFirstPage() {
    applyFilters();
    showPage(0);
  }

  // Fills each system's row of the table with its lost words. A click on one searches for it.
  function drawLostWords() {
    data.systems.forEach((listed, position) => {
      const cell = document.querySelector(`[data-lost-words="${listed.index}"]`);
      for (const { word, lost, written } of lostWords(listed)) {
        const button = element("button", word);
        button.className = "link";
        button.onclick = () => showView({ system: position, search: word, place: "changed" });
        if (cell.firstChild) cell.append(", ");
        cell.append(button, ` (${Math.round(lost)} of ${Math.round(written)})`);
      }
      if (!cell.firstChild) cell.append("No word is lost often enough to list.");
    });
  }

  // The view is what the controls say, and the page. It is kept in the browser's history, and not
  // left to the browser's own memory of forms, so that after Back the list and the controls agree.

  function rememberView() {
    const view = { system: control("system").selectedIndex, page };
    for (const name of FILTERS) view[name] = control(name).value;
    try {
      history.replaceState({ changes: view }, "");
    } catch {
      // A sandboxed frame may forbid this, and a browser may limit how often it is done.
    }
  }

  function showView(view) {
    // The page may have been made again since, with other systems or seeds.
    control("system").selectedIndex = view.system < data.systems.length ? view.system : 0;
    loadSystem();
    for (const name of FILTERS) {
      control(name).value = view[name] ?? "";
      if (control(name).selectedIndex < 0) control(name).selectedIndex = 0;
    }
    applyFilters();
    showPage(view.page ?? 0);
  }

  // Starting

  control("system").append(...data.systems.map((listed) => new Option(listed.name)));
  control("system").onchange = () => {
    loadSystem();
    showFirstPage();
  };
  for (const name of FILTERS) control(name)[name === "search" ? "oninput" : "onchange"] = showFirstPage;

  const [topPager, bottomPager] = root.querySelectorAll(".pager");
  for (const [name, step] of [["previous", -1], ["next", 1]]) {
    topPager.querySelector(`[name=${name}]`).onclick = () => showPage(page + step);
    bottomPager.querySelector(`[name=${name}]`).onclick = () => {
      showPage(page + step);
      topPager.scrollIntoView();
    };
  }
  showView(history.state?.changes ?? {});
  drawLostWords();
})();
