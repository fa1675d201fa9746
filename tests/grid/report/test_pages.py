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
from grid.space import read_space
from mmt.store.folders import Store
from mmt.trial.data_folder import DataFolder
from tests.planted import cheaply, diverge, plant, plant_changes, report_on
from tests.sweeps import Sweep, wait_until
from tests.toys import documented

LONG = "Donaudampfschifffahrtsgesellschaftskapitän" * 3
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


def open_at(browser, folder, width, media="screen"):
    screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": media})
    browser.get((folder / "report.html").as_uri())
    browser.execute_script("document.querySelectorAll('details').forEach(each => each.open = true)")


@needs("chromium", "chromedriver")
@pytest.mark.parametrize("width, media", [(1280, "screen"), (360, "screen"), (A4_CONTENT, "print")])
def test_the_answer_comes_first_and_nothing_runs_off_the_page(browser, folder, width, media):
    open_at(browser, folder, width, media)
    assert browser.execute_script(OUTSIDE) == []
    lead = browser.find_element("css selector", ".lead")
    assert lead.rect["y"] < 400 and re.search(r"better\? \w", lead.text)
    widths = browser.execute_script("return [...document.images].map(each => each.naturalWidth)")
    assert len(widths) > 2 and all(widths)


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
    assert re.findall(r"Table \d+: (\w+)", text.partition("Appendix")[0])[0] == "Scores"
    assert numbers_in((folder / "tables/scores.tex").read_text()) <= numbers_in(text)
    assert r"\textbf" in (folder / "tables/scores.tex").read_text()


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
    assert captions == ["Scores", "Comparisons"] and not re.search(r"\.\d+e-\d", text)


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


@needs("chromium", "chromedriver")
def test_every_changed_sentence_can_be_searched_filtered_and_sorted(browser, alone):
    def texts(selector):
        return [found.text for found in browser.find_elements("css selector", selector)]

    def choose(name, text):
        Select(browser.find_element("name", name)).select_by_visible_text(text)

    open_at(browser, alone, 1280)
    assert texts(".count") == ["1 to 10 of 15 changes, in 12 sentences of test."]
    harms = [float(text.split()[-1]) for text in texts(".example small")]
    assert harms == sorted(harms, reverse=True)
    browser.find_element("name", "later").click()
    assert len(texts(".example")) == 5
    choose("order", "most words changed")
    assert texts(".example:first-child mark") == [
        "ein",
        "schläger",
        "das",
        "große",
        "tier",
        "fliegt",
    ]
    choose("seed", "2")
    choose("order", "line")
    assert texts(".example dt:first-child") == ["Line 1", "Line 2", "Line 3"]
    assert texts(".example:first-child mark") == ["schläger", "<b>tier</b>"]
    browser.find_element("name", "search").send_keys("GROß")
    assert texts(".example dt:first-child") == ["Line 3"]
    wait_until(lambda: browser.execute_script(REDS) == [2, 3], 10)
    choose("place", "the source")
    assert texts(".count") == ["No changed sentence matches."]
    assert "schläger (8 of 16)" in browser.find_element("tag name", "body").text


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
    assert browser.find_element("tag name", "h1").text == "toy"
    browser.switch_to.default_content()
