// The sentences that a wrong image changed. Only one page of them is ever in the document.
(() => {
  const PAGE = 10;
  const data = JSON.parse(document.getElementById("changed-sentences").textContent);
  const root = document.getElementById("changes");
  const control = (name) => root.querySelector(`[name=${name}]`);
  const lowered = data.texts.map((text) => text.toLowerCase());
  const words = (text) => text.split(" ").filter(Boolean);
  let system, rows, shown, page;

  // Each word of two translations, with whether it lies outside their longest common subsequence.
  function marked(row) {
    const a = words(data.texts[row.right]), b = words(data.texts[row.wrong]);
    const common = Array.from({ length: a.length + 1 }, () => new Uint16Array(b.length + 1));
    for (let i = a.length - 1; i >= 0; i--) {
      for (let j = b.length - 1; j >= 0; j--) {
        common[i][j] = a[i] === b[j] ? common[i + 1][j + 1] + 1 : Math.max(common[i + 1][j], common[i][j + 1]);
      }
    }
    const right = [], wrong = [];
    for (let i = 0, j = 0; i < a.length || j < b.length; ) {
      if (a[i] === b[j]) {
        right.push([a[i++], false]);
        wrong.push([b[j++], false]);
      } else if (j === b.length || (i < a.length && common[i + 1][j] >= common[i][j + 1])) {
        right.push([a[i++], true]);
      } else {
        wrong.push([b[j++], true]);
      }
    }
    return [right, wrong];
  }

  function changedWords(row) {
    row.changed ??= marked(row).flat().filter(([, differs]) => differs).map(([word]) => word.toLowerCase());
    return row.changed;
  }

  const SEARCHES = {
    all: (row, text) => [row.source, row.reference, row.right, row.wrong].some((n) => lowered[n].includes(text)),
    source: (row, text) => lowered[row.source].includes(text),
    reference: (row, text) => lowered[row.reference].includes(text),
    changed: (row, text) => SEARCHES.all(row, text) && changedWords(row).some((word) => word.includes(text)),
  };
  const ORDERS = {
    harm: (a, b) => b.harm - a.harm,
    help: (a, b) => a.harm - b.harm,
    words: (a, b) => changedWords(b).length - changedWords(a).length,
    line: (a, b) => a.line - b.line,
  };

  function element(tag, ...children) {
    const made = document.createElement(tag);
    made.append(...children);
    return made;
  }

  function photo(number, caption) {
    if (!number) return "";
    const image = Object.assign(new Image(), { src: `data:image/jpeg;base64,${data.photos[number]}`, alt: caption });
    return element("figure", image, element("figcaption", caption));
  }

  function example(row) {
    const [right, wrong] = marked(row).map((side) =>
      side.flatMap(([word, differs]) => [differs ? element("mark", word) : word, " "]));
    const turn = (row.harm >= 0) === (system.harm === "NLL") ? "rose" : "fell";
    const effect = `Seed ${row.seed}, shuffle ${row.shuffle}: ${system.harm} ${turn} by ${Math.abs(row.harm)}`;
    const made = element("div",
      photo(row.photo, "Right image"),
      photo(row.wrongPhoto, "Wrong image"),
      element("dl",
        element("dt", `Line ${row.line}`), element("dd", data.texts[row.source]),
        element("dt", "Human"), element("dd", data.texts[row.reference]),
        element("dt", "Right image"), element("dd", ...right),
        element("dt", "Wrong image"), element("dd", ...wrong, element("small", effect))));
    made.className = "example";
    return made;
  }

  function showPage(number) {
    page = number;
    const first = page * PAGE, own = shown.slice(first, first + PAGE);
    const sentences = new Set(shown.map((row) => row.line)).size;
    root.querySelector(".examples").replaceChildren(...own.map(example));
    root.querySelector(".count").textContent = own.length
      ? `${first + 1} to ${first + own.length} of ${shown.length} changes, in ${sentences} sentences of ${system.split}.`
      : "No changed sentence matches.";
    control("earlier").disabled = page === 0;
    control("later").disabled = first + PAGE >= shown.length;
  }

  function filter() {
    const text = control("search").value.trim().toLowerCase(), search = SEARCHES[control("place").value];
    const has = (row, name) => !control(name).value || row[name] === Number(control(name).value);
    shown = rows.filter((row) => has(row, "seed") && has(row, "shuffle") && (!text || search(row, text)));
    shown.sort(ORDERS[control("order").value]);
    showPage(0);
  }

  function chooseSystem() {
    system = data.systems[control("system").selectedIndex];
    rows = system.rows.map(([line, seed, shuffle, harm, source, reference, right, wrong, photo, wrongPhoto]) =>
      ({ line, seed, shuffle, harm, source, reference, right, wrong, photo, wrongPhoto }));
    for (const name of ["seed", "shuffle"]) {
      const values = [...new Set(rows.map((row) => row[name]))].sort((a, b) => a - b);
      control(name).replaceChildren(new Option("all", ""), ...values.map((value) => new Option(value)));
    }
    filter();
  }

  control("system").append(...data.systems.map((own) => new Option(own.name)));
  control("system").onchange = chooseSystem;
  for (const name of ["seed", "shuffle", "place", "order"]) control(name).onchange = filter;
  control("search").oninput = filter;
  control("earlier").onclick = () => showPage(page - 1);
  control("later").onclick = () => showPage(page + 1);
  chooseSystem();
})();
