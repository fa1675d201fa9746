"""The report as its readers get it: in a real browser, on paper, and through a real LaTeX."""

import base64
import re
import shutil
import subprocess

import pytest
from PIL import Image
from selenium.webdriver.support.select import Select

from grid.plan.plan import Plan
from grid.report.paper import document
from grid.space_files import read_space
from mmt.data.masking import Mask
from mmt.store.folders import Store
from mmt.trial.data_folder import DataFolder
from tests.planted import cheaply, diverge, plant, plant_all, plant_changes, report_on
from tests.sweeps import Sweep, wait_until
from tests.toys import documented

LONG = "Donaudampfschifffahrtsgesellschaftskapitän" * 3
LAPTOP = (1366, 650)  # what a browser leaves of 1366 x 768
PHONE = (360, 560)
A4_CONTENT = 688  # pixels between the margins
OUTSIDE = """
const width = document.documentElement.clientWidth;
return [...document.querySelectorAll('body *')]
  .filter(each => each.getBoundingClientRect().right > width + 1)
  .map(each => each.outerHTML.slice(0, 100));
"""


def needs(*programs):
    lacking = [each for each in programs if not shutil.which(each)]
    return pytest.mark.skipif(bool(lacking), reason=f"needs {', '.join(lacking)}")


@pytest.fixture(scope="module", autouse=True)
def cheap():
    with cheaply():
        yield


@pytest.fixture(scope="module", params=["demo", "regularization", "part-finished"])
def folder(request, world, tmp_path_factory):
    root, is_whole = tmp_path_factory.mktemp("report"), request.param != "part-finished"
    data = shutil.copytree(world, root / "data")
    for path in list(data.rglob("*.de")):
        shutil.copy(path, path.with_suffix(".fr"))
    space = read_space(request.param if is_whole else "audit-quick")
    space.metrics = []
    space.names = {} if is_whole else {"gated": f"Gated & <b>50%</b> $x_1$ {LONG}"}
    seeds = {"seed": ["1", "2"]} if request.param == "regularization" else {}
    plan = Plan(space, seeds, DataFolder(data), Store(root / "out"))
    plan.results()
    assert len(plan.cells) == {"demo": 18, "regularization": 52}.get(request.param, 16)
    for cell in plan.cells if is_whole else plan.cells[:-4]:
        sees = int(cell.settings.get("features") == "resnet")
        plant(cell, sees, sees, test_2017_flickr=0, test_2017_mscoco=sees)
        if sees:
            plant_changes(cell, [f"a {LONG}"] * 16, [f"the {LONG}"] * 16)
    if not is_whole:
        diverge(plan.cells[-1])
        plan.cells[-2].folder.write("failure", {"cause": f"KeyError: <{LONG}>"})
    return report_on(plan)


@pytest.fixture(scope="module")
def browser():
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    nowhere = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"
    for flag in ("--headless=new", "--no-sandbox", "--disable-background-networking", nowhere):
        options.add_argument(flag)
    service = webdriver.ChromeService(shutil.which("chromedriver"))  # or Selenium downloads one
    with webdriver.Chrome(options, service) as driver:
        yield driver


def open_at(browser, folder, width, media="screen", height=800):
    screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": media})
    browser.get((folder / "report.html").as_uri())
    browser.execute_script("document.querySelectorAll('details').forEach(each => each.open = true)")


@needs("chromium", "chromedriver")
@pytest.mark.parametrize("width, media", [(1280, "screen"), (360, "screen"), (A4_CONTENT, "print")])
def test_the_answer_comes_first_and_nothing_runs_off_the_page(browser, folder, width, media):
    open_at(browser, folder, width, media)
    assert browser.execute_script(OUTSIDE) == []
    assert re.search(r"better\? \w", browser.find_element("tag name", "h1").text)
    widths = browser.execute_script("return [...document.images].map(each => each.naturalWidth)")
    assert len(widths) > 2 and all(widths)


def first_screen(browser, folder, width, height):
    """The text of each part of the summary that lies wholly on the first screen."""
    open_at(browser, folder, width, height=height)
    parts = {}
    for selector in (".subject", ".lead", ".gain", ".next"):
        for part in browser.find_elements("css selector", f"header {selector}")[:1]:
            if part.rect["y"] + part.rect["height"] <= height:
                parts[selector] = part.text
    return parts


@needs("chromium", "chromedriver")
@pytest.mark.parametrize("screen", [LAPTOP, PHONE])
def test_the_first_screen_has_the_corpus_the_answer_and_the_next_step(browser, folder, screen):
    parts = first_screen(browser, folder, *screen)
    assert "English to German" in parts[".subject"] and parts[".next"]
    assert browser.title.startswith(parts[".lead"].rstrip("."))
    if "No answer yet" not in parts[".lead"]:
        assert re.fullmatch(r"[+-][\d.]+ BLEU (\[.*\]|\(too few.*)", parts[".gain"])


@needs("chromium", "chromedriver")
@pytest.mark.parametrize("gain, answer", [(1, "Yes."), (0, "No.")])
def test_a_masked_experiment_is_named_and_answered_on_a_phone(
    browser, world, tmp_path, gain, answer
):
    keys = {"mask": ["keep:2"], "seed": list("1234")}
    plan = Plan(read_space("audit-quick"), keys, DataFolder(world), Store(tmp_path))
    plan.space.metrics = []
    plant_all(plan, lambda cell: plant(cell, gain * (cell.settings.get("features") == "resnet"), 1))
    parts = first_screen(browser, report_on(plan), *PHONE)
    assert parts[".lead"] == answer and browser.title.startswith(answer[:-1] + " ")
    assert "first 2 words" in parts[".subject"] and "BLEU [" in parts[".gain"]
    assert "mask=keep:2" not in parts[".next"]  # which it has already


@needs("chromium", "chromedriver", "pdftotext")
def test_every_figure_of_the_tables_is_printed(browser, folder):
    browser.get((folder / "report.html").as_uri())  # with its folded parts still folded
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": ""})
    printed = browser.execute_cdp_cmd("Page.printToPDF", {"preferCSSPageSize": True})
    pdf = base64.b64decode(printed["data"])
    text = subprocess.run(["pdftotext", "-", "-"], input=pdf, capture_output=True).stdout.decode()
    figures = {x for path in folder.glob("tables/*.tex") for x in numbers_in(path.read_text())}
    assert len(figures) > 20 and figures <= numbers_in(text)


def numbers_in(text):
    return set(re.findall(r"\d+\.\d\d+", text))


@needs("pdflatex", "pdftotext")
def test_the_latex_compiles_with_no_overfull_box(folder, tmp_path):
    command = ["pdflatex", "-halt-on-error", "-interaction=batchmode", folder / "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True)
    log = (tmp_path / "paper.log").read_text(errors="replace")
    assert done.returncode == 0, log[-2000:]
    assert not re.findall("Overfull.*|Float too large.*", log)
    text = subprocess.check_output(["pdftotext", tmp_path / "paper.pdf", "-"], text=True)
    assert "Table 1: Scores" in text.partition("Appendix")[0]
    assert "Table" in text.partition("Appendix")[2].partition("\f")[0]  # on the heading's page
    assert numbers_in((folder / "tables/scores.tex").read_text()) <= numbers_in(text)
    assert r"\textbf" in (folder / "tables/scores.tex").read_text()


def compiled(source, folder):
    """Return the text and the log of a LaTeX document."""
    (folder / "trial.tex").write_text(source)
    command = ["pdflatex", "-halt-on-error", "-interaction=batchmode", "trial.tex"]
    done = subprocess.run(command, cwd=folder, capture_output=True)
    log = (folder / "trial.log").read_text(errors="replace")
    assert done.returncode == 0, log[-2000:]
    return subprocess.check_output(["pdftotext", folder / "trial.pdf", "-"], text=True), log


@needs("pdflatex", "pdftotext")
def test_the_default_table_fits_a_column_unshrunk_and_no_table_is_tiny(folder, tmp_path):
    def widths(name):
        table = (folder / f"tables/{name}.tex").read_text()
        measuring = table.replace(r"\noindent\ifdim", r"\typeout{WIDTH \the\wd0}\noindent\ifdim")
        start = r"\documentclass[11pt]{article}\usepackage{booktabs,graphicx}\begin{document}"
        _, log = compiled(start + measuring + r"\end{document}", tmp_path)
        return [float(width) for width in re.findall(r"WIDTH ([\d.]+)pt", log)]

    assert max(widths("scores")) <= 219.1  # 7.7 cm
    for name in ("all-scores", "verdicts", "comparisons", "settings"):
        if (folder / f"tables/{name}.tex").exists():
            assert max(widths(name)) * 0.8 <= 455, name  # at least 8 points across 16 cm


@needs("pdflatex", "pdftotext")
def test_quotes_open_and_a_command_can_be_copied_from_the_paper(tmp_path):
    command = """mmt-grid --space a_b --set 'prompt=Say "it"'"""
    text, _ = compiled(document('The "gated" model and “its” rival.', command=command), tmp_path)
    text = " ".join(text.split())
    assert "The “gated” model and “its” rival." in text and command in text


@needs("pdflatex", "pdftotext")
def test_the_latex_compiles_whatever_letters_a_name_has(tmp_path):
    text = "λ ≥ 0.1, Ω, „Žena“ «œuvre» Ωμέγα 模型 модель हिंदी 🙂"
    (tmp_path / "paper.tex").write_text(document(text))
    command = ["pdflatex", "-halt-on-error", "-interaction=batchmode", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, (tmp_path / "paper.log").read_text(errors="replace")[-2000:]
    shown = subprocess.check_output(["pdftotext", tmp_path / "paper.pdf", "-"], text=True)
    assert "λ ≥ 0.1" in shown and "[U+6A21]" in shown


@needs("pdflatex", "pdftotext")
def test_a_plug_ins_audit_has_one_table_of_scores_and_one_of_comparisons(world, tmp_path):
    fusion = {"fusion": [str(documented("Film", tmp_path))]}
    plan = Plan(read_space("audit-quick"), fusion, DataFolder(world), Store(tmp_path / "out"))
    for cell in plan.cells:
        plant(cell, 3 * (cell.settings.get("features") == "resnet"), 1, held_out=0)
    command = [
        "pdflatex",
        "-halt-on-error",
        "-interaction=batchmode",
        report_on(plan) / "paper.tex",
    ]
    subprocess.run(command, cwd=tmp_path, capture_output=True, check=True)
    text = subprocess.check_output(["pdftotext", tmp_path / "paper.pdf", "-"], text=True)
    captions = re.findall(r"Table \d+: (\w+)", text.partition("Appendix")[0])
    assert sorted(captions) == ["Comparisons", "Scores"] and not re.search(r"\.\d+e-\d", text)


@pytest.fixture
def alone(own_world, tmp_path, mmt_grid):
    """A folder with only the report of two seeds, made again after its photos have gone."""
    (own_world / "images").mkdir()
    for row, name in enumerate(DataFolder(own_world).splits("en-de")["test"].images):
        Image.new("RGB", (600, 400), (15 * row, 0, 0)).save(own_world / "images" / name, "JPEG")
    sweep = Sweep(tmp_path, own_world, products={"fusion": "gated"}, seeds=[1, 2], metrics=[])
    for cell, changed in zip(sweep.plan().cells, (12, 3), strict=True):
        plant(cell, 0, 1)
        wrong = ["ein <b>tier</b>"] * (changed - 1) + ["das große tier fliegt"]
        plant_changes(cell, ["ein schläger"] * 16, wrong + ["ein schläger"] * (16 - changed))
    for _ in ("with the data", "without it"):
        assert mmt_grid(*sweep.arguments, "--report-only").returncode == 0
        shutil.rmtree(own_world, ignore_errors=True)
    (tmp_path / "sent").mkdir()
    shutil.copy(sweep.out / "spaces/toy/report.html", tmp_path / "sent")
    return tmp_path / "sent"


# The red of each photo of the first example, which tells its row.
REDS = """
return [...document.querySelector('.example').querySelectorAll('img')].map(image => {
  const canvas = document.createElement('canvas').getContext('2d');
  canvas.drawImage(image, 0, 0);
  return Math.round(canvas.getImageData(2, 2, 1, 1).data[0] / 15);
});
"""


class Changes:
    """The list of changed sentences, as a reader uses it."""

    def __init__(self, browser, folder):
        self.browser = browser
        open_at(browser, folder, 1280)
        browser.refresh()  # which folds what `open_at` has opened

    def texts(self, selector):
        return [found.text for found in self.browser.find_elements("css selector", selector)]

    def choose(self, name, text):
        Select(self.browser.find_element("name", name)).select_by_visible_text(text)

    def search(self, text):
        field = self.browser.find_element("name", "search")
        field.clear()
        field.send_keys(text)
        return self.lines()

    def lines(self):
        terms = self.texts(".example > .change dt:first-child")
        return [int(term.removeprefix("Line ")) for term in terms]


@needs("chromium", "chromedriver")
def test_every_changed_sentence_can_be_searched_filtered_and_sorted(browser, alone):
    changes = Changes(browser, alone)
    assert changes.texts(".count") == ["1 to 10 of 12 changed sentences of test."] * 2
    effects = [text.split() for text in changes.texts(".example small")]
    harms = [float(words[7]) * (1 if words[5] == "rose" else -1) for words in effects]
    assert harms == sorted(harms, reverse=True) and 0.1 < harms[0] < 1  # planted: 0.1 a token
    first_page = changes.lines()
    top, bottom = browser.find_elements("name", "next")
    place = top.rect
    bottom.click()
    assert sorted(first_page + changes.lines()) == list(range(1, 13)) and top.rect == place

    changes.choose("order", "most words changed")
    assert changes.texts(".example:first-child mark")[-1] == "<b>tier</b>"  # of eight pieces
    changes.choose("seed", "2")
    changes.choose("order", "line")
    assert changes.lines() == [1, 2, 3]
    assert changes.texts(".example:first-child mark") == ["schläger", "<b>tier</b>"]
    assert changes.search("GROß") == [3]
    wait_until(lambda: browser.execute_script(REDS) == [2, 3], 10)
    changes.choose("place", "the source")
    assert changes.texts(".count")[0] == "No changed sentence matches."
    assert changes.texts("[data-lost-words]")[0].startswith("schläger (8 of 16)")


@needs("chromium", "chromedriver")
def test_after_back_the_controls_and_the_list_agree(browser, alone):
    changes = Changes(browser, alone)
    changes.choose("seed", "2")
    changes.choose("order", "line")
    assert changes.search("ein <b>") == [1, 2]
    # With a listener for unloading, the browser loads the page afresh, as it does a large one.
    browser.execute_script("addEventListener('unload', () => {})")
    browser.get("about:blank")
    browser.back()
    values = [
        browser.find_element("name", name).get_property("value") for name in ("seed", "search")
    ]
    assert values == ["2", "ein <b>"] and changes.lines() == [1, 2]


@needs("chromium", "chromedriver")
def test_changed_words_are_found_in_any_script_and_a_masked_source_is_read(
    browser, world, tmp_path
):
    pairs = [
        ("これはコウモリの写真です。", "これはバットの写真です。"),
        ("一个男人在河边钓鱼。", "一个女人在河边钓鱼。"),
        ("ผู้ชายกำลังขี่ม้า", "ผู้หญิงกำลังขี่ม้า"),
        ("एक आदमी दौड़ रहा है", "एक लड़का दौड़ रहा है"),
        ("der rote ball rollt.", "der große blaue ball rollt."),
    ]
    sweep = Sweep(tmp_path, world, products={"fusion": "gated", "mask": "keep:2"}, metrics=[])
    plan = sweep.plan()
    sources = DataFolder(world).splits("en-de")["test"].source
    for cell in plan.cells:
        plant(cell, 0, 1)
        right, wrong = ([*side, *["x"] * 11] for side in zip(*pairs, strict=True))
        plant_changes(cell, right, wrong)
        cell.folder.write_sources("test", list(map(Mask(keep=2).apply, sources)))

    changes = Changes(browser, report_on(plan))
    changes.choose("order", "line")
    marked = changes.texts("mark")
    assert marked[:4] == ["コウモリ", "バット", "男人", "女人"]
    assert marked[4] in ("ผู้ชาย", "ชาย") and marked[6:] == ["आदमी", "लड़का", "rote", "große", "blaue"]
    changes.choose("place", "the changed words")
    assert changes.search("バット") == [1] and changes.search("写真") == []
    assert changes.search("große  blaue ball") == [5] and changes.search("ball rollt") == []

    hidden = sources[0].split()[2:]
    changes.choose("place", "the source")
    assert changes.search(" ".join(hidden))[0] == 1
    source, given, *_ = changes.texts(".example:first-child dd")
    assert source == sources[0] and given.endswith(f"[{len(hidden)} hidden words]")


@needs("chromium", "chromedriver")
def test_the_one_file_gives_its_downloads_and_in_a_sandboxed_frame_their_text(browser, alone):
    table = (alone.parent / "öut put/spaces/toy/tables/scores.tex").read_text()
    saving = {"behavior": "allow", "downloadPath": str(alone)}
    browser.execute_cdp_cmd("Browser.setDownloadBehavior", saving)
    open_at(browser, alone, 1280)
    browser.find_element("css selector", "[download='scores.tex']").click()
    wait_until(lambda: (alone / "scores.tex").exists(), 20)
    assert (alone / "scores.tex").read_text() == table

    frame = '<iframe sandbox="allow-scripts" src="report.html" width=900 height=600></iframe>'
    (alone / "frame.html").write_text(frame)  # as MLflow shows it
    browser.get((alone / "frame.html").as_uri())
    browser.switch_to.frame(0)
    for link in ("[download='scores.tex']", "#file button", "[data-jump], h1"):
        browser.execute_script("document.querySelector(arguments[0]).click()", link)
    assert browser.find_element("tag name", "textarea").get_property("value") == table
    assert browser.find_element("tag name", "h1").text.startswith("Does seeing the image")
    browser.switch_to.default_content()
