"""A sweep on the Slurm that slurm.sh prepares: cut by its time limit, requeued and finished."""

import subprocess
import time
from pathlib import Path

from mmt.trial.demo import write_world
from tests.sweeps import Sweep

SHARED = Path("/mnt/shared")
LOG = SHARED / "job.log"


def slurm(*words):
    return subprocess.run(list(map(str, words)), capture_output=True, text=True).stdout


def wait_for(condition, seconds=600):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline and "JobState=FAILED" not in job()
        time.sleep(2)


def job():
    return slurm("scontrol", "show", "job", 1)


world = write_world(SHARED / "data", {"train": 96, "val": 16, "test": 16})
mishaps = ["waits_1", "waits_2"]
sweep = Sweep(SHARED, world, products={"fusion": "unlucky.py", "mishap": mishaps})
wait_for(lambda: slurm("sinfo", "--noheader", "--format=%D %T").strip() == "2 idle", 120)
flags = ["--nodes=2", "--cpus-per-task=1", "--gres=none", "--mem=2G", f"--output={LOG}"]
subprocess.run(["sbatch", *flags, "grid/cluster/slurm.sbatch", *sweep.arguments], check=True)
try:
    print("Each node has one CPU, and each trial waits in its second epoch.", flush=True)
    wait_for(lambda: sweep.steps("waits_1") == sweep.steps("waits_2") == 5)

    print("The time limit draws near.", flush=True)
    slurm("scontrol", "update", "JobId=1", "EndTime=now+150")
    wait_for(lambda: "Restarts=1" in job())
    slurm("scontrol", "update", "JobId=1", "TimeLimit=60")
    (SHARED / "go").touch()
    wait_for(lambda: "JobState=COMPLETED" in job())
    assert "Restarts=1" in job()
finally:
    print(LOG.exists() and LOG.read_text(), job(), flush=True)
assert LOG.read_text().count("Starting Ray on node2") == 2
for unwanted in ("Traceback", "locks", "srun: error", "external connectivity"):
    assert unwanted not in LOG.read_text()
assert list(map(sweep.steps, mishaps)) == [8, 8]  # the epoch that was cut, and no more, again
sweep.assert_undisturbed()
print("Passed.")
