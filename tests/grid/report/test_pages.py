"""The report as its readers get it: in a real browser, on paper, and through a real LaTeX."""

import base64
import re
import shutil
import subprocess

import pytest

from grid import sweep
from grid.analysis.procedure import Procedure
from grid.plan import Plan
from grid.report.paper import document
from grid.space import read_space
from mmt.trial.data_folder import DataFolder
from mmt.trial.results_folder import Store
from tests.planted import cheaply, diverge, plant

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
    Procedure(plan).advance()
    assert len(plan.cells) == {"demo": 18, "regularization": 52}.get(request.param, 16)
    for cell in plan.cells if is_whole else plan.cells[:-4]:
        sees = int(cell.config.flat().get("features") == "resnet")
        plant(cell, sees, sees, sentence=f"a {LONG}", test_2017_flickr=0, test_2017_mscoco=sees)
    if not is_whole:
        diverge(plan.cells[-1])
        plan.cells[-2].folder.write("failure", {"cause": f"KeyError: <{LONG}>"})
    sweep.write_results(plan)
    return plan.store.space(space.name)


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
    assert numbers_in((folder / "tables/scores.tex").read_text()) <= numbers_in(text)
    assert r"\textbf" in (folder / "tables/scores.tex").read_text()


@needs("pdflatex", "pdftotext")
def test_the_latex_compiles_whatever_letters_a_name_has(tmp_path):
    text = "λ ≥ 0.1, Ω, „Žena“ «œuvre» Ωμέγα 模型 модель हिंदी 🙂"
    (tmp_path / "paper.tex").write_text(document(text, {}, {}))
    command = ["pdflatex", "-halt-on-error", "-interaction=batchmode", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, (tmp_path / "paper.log").read_text(errors="replace")[-2000:]
    shown = subprocess.check_output(["pdftotext", tmp_path / "paper.pdf", "-"], text=True)
    assert "λ ≥ 0.1" in shown and "[U+6A21]" in shown
