"""What happens on the cluster that run.sh prepares."""

import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

from mmt.trial.demo import write_world
from tests.sweeps import Sweep, wait_until

SHARED = Path("/mnt/shared")
ELSEWHERE = "--tracking-uri sqlite:////var/tmp/private.db"
cluster, worker = sys.argv[1], int(sys.argv[2])


def on_head(command):
    command = ["ray", "exec", cluster, f"cd ~/mmt-grid && {command}"]
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True)


def output_of(process):
    output = process.communicate(timeout=600)[0]
    print(output, flush=True)
    return output


world = write_world(SHARED / "data", {"train": 96, "val": 16, "test": 16})
mishaps = ["waits_1", "waits_2"]
sweep = Sweep(SHARED, world, products={"fusion": "unlucky.py", "mishap": mishaps})
sweep.out = SHARED / "results"
grid = shlex.join(["python", "grid/run.py", "--space", f"{SHARED}/toy.yaml", "--precision=float32"])
grid += " --no-rehearse"  # the mishaps are meant for the workers
subprocess.run(["ray", "up", "-y", "--disable-usage-stats", cluster], check=True)

print("A results folder that the worker cannot see.")
wait_until(lambda: "/2.0 CPU" in output_of(on_head("ray status")), seconds=400)
refused = on_head(f"{grid} --out /var/tmp/private --set seed=1,2,3,4 --set mishap=none {ELSEWHERE}")
assert "The worker node3 cannot see /var/tmp/private" in output_of(refused) and refused.returncode

print("A sweep on both nodes. Each has one CPU, and each trial waits in its second epoch.")
driver = on_head(grid)
wait_until(lambda: sweep.steps("waits_1") == sweep.steps("waits_2") == 5, seconds=600)

print("The worker is lost.")
os.kill(worker, signal.SIGKILL)
(SHARED / "go").touch()
assert "http://127.0.0.1:5000" in output_of(driver) and driver.returncode == 0
assert sorted(map(sweep.steps, mishaps)) == [6, 8]  # the lost epoch, and no more, again
sweep.assert_undisturbed()
sweep.uri = "http://127.0.0.1:5000"
sweep.assert_mirrored()
print("Passed.")
