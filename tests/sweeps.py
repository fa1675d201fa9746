"""Running the real grid from tests, and reading what it left."""

import os
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager
from urllib.request import urlopen

import psutil
import yaml

from grid.launch.offline import QUIET_MLFLOW, import_mlflow
from grid.plan.plan import Plan
from grid.space_files import read_space
from mmt import api
from mmt.store.folders import Store
from mmt.trial.data_folder import DataFolder
from mmt.trial.run import run_trial
from tests.toys import CPU, ROOT, TOY, history_of, toy_trial

# A fusion that, in its second epoch, once does what its `mishap` key says. It changes no result.
UNLUCKY = """
import os, signal, time
from pathlib import Path
from mmt.config import Options
from mmt.fusions import Fusion

class Mishaps(Options):
    mishap: str = "none"

class Unlucky(Fusion):
    options, reads, own_image = Mishaps, None, "never"

    def __init__(self, options, *widths):
        super().__init__(options, *widths)
        self.mishap = options.mishap
        self.log = Path(__file__).with_name(f"{self.mishap}.steps")

    def before(self, words, inputs):
        if self.training and len(words.mask) > 5:  # not in the rehearsal
            with self.log.open("a") as log:
                log.write(".")
            now = len(self.log.read_text()) == 5
            if self.mishap == "raises":
                raise RuntimeError("CUDA out of memory")
            if self.mishap == "dies" or (self.mishap == "dies_once" and now):
                os.kill(os.getpid(), signal.SIGKILL)
            # The name is put together, so that this signal does not count as one of its files.
            go = self.log.with_name("g" + "o")
            while self.mishap.startswith("waits") and now and not go.exists():
                time.sleep(0.1)
        return words
"""


class Sweep:
    """A toy space in a folder of its own."""

    def __init__(self, folder, data, **space):
        self.folder, self.data, self.out = folder, data, folder / "öut put"
        self.uri = f"sqlite:///{self.out}/mlflow.db"
        (folder / "unlucky.py").write_text(UNLUCKY)
        (folder / "toy.yaml").write_text(yaml.safe_dump({"fixed": TOY} | space))
        self.arguments = ["--space", folder / "toy.yaml", "--data", data, "--out", self.out]
        self.arguments += ["--precision", "float32"]
        if "unlucky.py" in str(space):  # its mishaps are meant for the workers
            self.arguments.append("--no-rehearse")

    def start(self, *more, prefix=(), program=(ROOT / "grid/run.py",), **environment):
        arguments = [*prefix, sys.executable, *program, *self.arguments, *more]
        environment = os.environ | {"SWEEP": str(self.folder)} | environment
        pipe = subprocess.PIPE
        return subprocess.Popen(
            list(map(str, arguments)), stdout=pipe, stderr=pipe, text=True, env=environment
        )

    def run(self, *more, **options):
        return finished(self.start(*more, **options))

    def plan(self, **overrides):
        space, sets = read_space(str(self.folder / "toy.yaml")), overrides.items()
        sets = {key: str(values).split(",") for key, values in sets}
        return Plan(space, sets, DataFolder(self.data), Store(self.out))

    def train_here(self, **overrides):
        """Without Ray, where scheduling is not the subject. Returns the trials' folders."""
        plan = self.plan(**overrides)
        for cell in plan.cells:
            run_trial(plan.trials[cell].config, plan.data, plan.store, CPU)
        return [cell.folder for cell in plan.cells]

    def page(self, name="toy"):
        return (self.out / "spaces" / name / "report.html").read_text()

    def processes(self):
        def ours(process):
            try:
                return process.environ().get("SWEEP") == str(self.folder)
            except psutil.Error:
                return False

        return list(filter(ours, psutil.process_iter()))

    def steps(self, mishap):
        log = self.folder / f"{mishap}.steps"
        return len(log.read_text()) if log.exists() else 0

    def rows(self):
        return api.results("toy", self.out)

    def client(self):
        return import_mlflow().MlflowClient(self.uri)

    def runs(self):
        client = self.client()
        return client.search_runs([client.get_experiment_by_name("toy").experiment_id])

    def history(self, trial):
        return history_of({"folder": self.out / "trials" / trial})

    def assert_mirrored(self):
        """One run a trial, and each epoch once."""
        runs, client = self.runs(), self.client()
        trials = [row["id"] for row in self.rows() if row["id"]]
        assert Counter(run.data.tags["trial"] for run in runs) == Counter(trials)
        for run in runs:
            logged = client.get_metric_history(run.info.run_id, "valid_nll")
            stored = [
                (row["epoch"], row["valid_nll"]) for row in self.history(run.data.tags["trial"])
            ]
            assert sorted((metric.step, metric.value) for metric in logged) == stored

    def assert_undisturbed(self, rows=None):
        for row in rows or self.rows():
            calm = toy_trial(self.data, self.folder / "calm", seed=row["seed"])
            assert row["status"] == "done" and row["test_nll"] == calm["scores"]["test"]["nll"]
            assert self.history(row["id"]) == history_of(calm)


def finished(process):
    stdout, stderr = process.communicate(timeout=400)
    assert "Traceback" not in stderr, stderr
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def wait_until(condition, seconds=200):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@contextmanager
def mlflow_server(folder, port):
    command = [sys.executable, "-m", "mlflow", "server", "--port", str(port), "--workers", "1"]
    command += ["--backend-store-uri", f"sqlite:///{folder}/served.db"]
    environment = os.environ | QUIET_MLFLOW | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    server = subprocess.Popen(command, cwd=folder, env=environment, start_new_session=True)

    def healthy():
        try:
            return urlopen(f"http://127.0.0.1:{port}/health", timeout=5).status == 200
        except OSError:
            return False

    try:
        wait_until(healthy)
        yield
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()
