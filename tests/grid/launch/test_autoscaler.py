"""The grid and the guard on launches, with Ray's real autoscaler on a fake cloud."""

import tempfile
import time
from pathlib import Path

import pytest

from grid.launch.capacity import RECENT_SECONDS
from tests.fake_cloud import FakeCloud
from tests.sweeps import Sweep, finished, wait_until

BROKEN = "echo 'E: Unable to locate package nfs-common' >&2; exit 100"


@pytest.fixture
def cloud():
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home:
        made = FakeCloud(Path(home))  # short, since Ray's sockets are in it
        yield made
        made.close()


def start(sweep, cloud):
    return sweep.start("--address", cloud.address, "--device=cpu", **cloud.environment)


def first_line_with(words, driver):
    return next(line for line in driver.stderr if words in line)


def assert_launches_have_stopped(cloud):
    launched = cloud.ec2.launched
    time.sleep(20)  # four rounds of the autoscaler
    print(f"{launched} machines were launched.")
    assert cloud.ec2.launched == launched <= 12


def test_a_quota_of_zero_is_named(cloud, world, tmp_path):
    cloud.ec2.quota = 0
    cloud.up()
    driver = start(Sweep(tmp_path, world), cloud)
    assert "Max spot instance count exceeded" in first_line_with("refused", driver)


@pytest.mark.slow
def test_a_refusal_is_forgotten_once_workers_come(cloud, world, tmp_path):
    cloud.ec2.quota = 0
    cloud.up(min_workers=1, max_workers=1)
    wait_until(lambda: cloud.ec2.refused)
    cloud.ec2.quota = 1
    wait_until(lambda: cloud.ec2.workers)
    time.sleep(RECENT_SECONDS)
    done = finished(start(Sweep(tmp_path, world), cloud))
    assert done.returncode == 0 and "refused" not in done.stderr


@pytest.mark.slow
def test_a_failing_set_up_ends_the_command_and_the_launches_until_ray_up(cloud, world, tmp_path):
    mended = cloud.home / "mended"
    cloud.up(set_up=f"test -e {mended} || {{ {BROKEN}; }}")
    sweep = Sweep(tmp_path, world, seeds=[1, 2, 3, 4])
    for _ in range(2):  # the second is refused at its start
        done = finished(start(sweep, cloud))
        assert done.returncode == 2 and "Unable to locate package nfs-common" in done.stderr
    wait_until(lambda: not cloud.ec2.workers)
    assert_launches_have_stopped(cloud)

    mended.touch()
    cloud.end_processes()
    cloud.start_head()  # with the config as the guard left it
    assert finished(start(Sweep(tmp_path, world), cloud)).returncode == 0


@pytest.mark.slow
def test_without_any_command_launches_stop_and_a_working_machine_stays(cloud):
    only_the_first_works = f"mkdir {cloud.home}/first || {{ {BROKEN}; }}"
    cloud.up(set_up=only_the_first_works, min_workers=4)
    wait_until(lambda: cloud.ec2.launched >= 4 and cloud.ec2.workers == 1, seconds=600)
    assert_launches_have_stopped(cloud)
    assert cloud.ec2.workers == 1
