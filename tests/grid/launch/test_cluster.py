"""The cluster files, offline, and how trials are given resources."""

import json
import os
import sys
from collections import Counter
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from grid.cluster.volume import BLANK_DEVICE
from grid.launch import worker
from grid.launch.cluster import Cluster
from grid.launch.offline import import_ray
from grid.launch.resources import Request, check_feasible, longest_first, promised_nodes
from grid.launch.retries import MOST_FORGIVEN, Queue
from grid.plan.plan import Plan
from grid.space import Space
from mmt.errors import InputError
from mmt.resolve import resolve
from mmt.store.folders import Store
from mmt.support.locks import locked
from mmt.trial.card_memory import need_of
from mmt.trial.data_folder import DataFolder
from mmt.trial.kinds import trial_of
from tests.sweeps import Sweep
from tests.toys import CPU, ROOT

AWS = yaml.safe_load((ROOT / "cluster.yaml").read_text())

# The real launcher and scheduler, with declared resources and trials that only take notes.
NOTE_TAKER = """
import json, os, sys, time
from grid.launch import scheduler
from grid import cli
from grid.launch.offline import import_ray

def work(parameters):
    started = time.time()
    time.sleep(float(os.environ["SECONDS_A_TRIAL"]))
    job = json.loads(parameters["job"])
    if job["resources"].get("GPU", 1) < float(os.environ.get("NEEDS", 0)):
        raise __import__("torch").OutOfMemoryError("CUDA out of memory")
    note = [os.environ.get("CUDA_VISIBLE_DEVICES"), job["resources"], started, time.time()]
    with open(os.path.join(job["out"], "notes"), "a") as notes:
        print(json.dumps(note), file=notes)

ray = import_ray(local=True)
init, declared = ray.init, json.loads(os.environ["DECLARED"])
ray.init = lambda *given, **options: init(*given, **options | declared)
scheduler.work = work
cli.main()
"""


@pytest.mark.parametrize("name", ["cluster.yaml", "grid/cluster/lab.yaml"])
def test_ray_accepts_the_file_and_adds_no_set_up_of_its_own(name, monkeypatch):
    import_ray(local=True)
    from ray.autoscaler._private.util import prepare_config, validate_config

    monkeypatch.chdir(ROOT)
    given = yaml.safe_load((ROOT / name).read_text())
    prepared = prepare_config(given)
    validate_config(prepared)
    for key in ("head_setup_commands", "worker_setup_commands", "head_start_ray_commands"):
        assert prepared[key] == given[key]


@pytest.mark.parametrize("kind", AWS["available_node_types"])
def test_botocore_accepts_each_node_config(kind):
    from botocore.loaders import Loader
    from botocore.model import ServiceModel
    from botocore.validate import validate_parameters

    ec2 = ServiceModel(Loader().load_service_model("ec2", "service-2"))
    shape = ec2.operation_model("RunInstances").input_shape
    node = AWS["available_node_types"][kind]["node_config"]
    validate_parameters(node | {"MinCount": 1, "MaxCount": 1}, shape)
    assert node["InstanceType"] in shape.members["InstanceType"].enum


def test_the_head_has_a_volume_that_stays_and_ships_only_what_every_checkout_has():
    disks = AWS["available_node_types"]["head"]["node_config"]["BlockDeviceMappings"]
    staying = [each["DeviceName"] for each in disks if not each["Ebs"]["DeleteOnTermination"]]
    assert staying == [BLANK_DEVICE] and ".git" not in AWS["file_mounts"].values()


def asked(request, world, nodes, card_bytes=24e9, **settings):
    trial = trial_of(resolve(settings), DataFolder(world))
    return request.resources(trial, nodes, lambda: card_bytes)


def test_on_the_aws_head_trials_wait_for_cards_but_never_in_vain(world, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "ray_bootstrap_config.yaml").write_text(json.dumps(AWS))
    nodes = [{"memory": 1}, *promised_nodes(alive=1)]
    tiny, base = (asked(Request(), world, nodes, size=size) for size in ("tiny", "base"))
    assert (tiny["GPU"], base["GPU"]) == (0.25, 0.5)
    assert asked(Request(gpus=1), world, nodes)["GPU"] == 1
    check_feasible(tiny, nodes)
    with pytest.raises(InputError, match="no node has more than 8 CPU"):
        check_feasible({"CPU": 9}, nodes)


def test_a_share_follows_the_fusion_the_features_and_the_card(world):
    def share(card_bytes=24e9, **settings):
        return asked(Request(), world, [{"GPU": 1}], card_bytes, **settings)["GPU"]

    assert share(fusion="gated") == share(80e9, fusion="rmmt") == 0.25
    assert share(fusion="rmmt") == share(8e9) == share(batch_tokens=16384) == 0.5
    assert share(80e9, size="base") == 0.5  # never less than the backbone states

    need = need_of(resolve({"fusion": "doubly_attentive"}), data := DataFolder(world))
    files = data.files("en-de", "resnet", "regions").values()
    assert need.resident == 2 * sum(file.bank().whole().size for file in files)
    res5c, res4f = (replace(need, resident=31_000 * 2 * n) for n in (49 * 2048, 196 * 1024))
    assert (res5c.share(24e9), res5c.share(80e9)) == (1, 0.25)  # room to keep them on the card
    assert res4f.share(24e9) == 0.25  # no share has that, so they are prefetched


def tries(cause, nodes_go=False, **resources):
    """The resources of each try of a job that always fails."""
    made, job = [], {"id": "a", "name": "a", "resources": resources}
    queue = Queue([job], 3, lambda: len(made) * nodes_go)
    while queue.waiting:
        job = queue.waiting.popleft()
        made.append(job["resources"].get("GPU"))
        queue.retry(job, cause)
    return made


def test_neither_a_larger_share_nor_a_lost_node_uses_up_a_retry():
    assert tries("OutOfMemoryError: CUDA out of memory.", GPU=0.25) == [0.25, 0.5, 1, 1, 1, 1]
    busy = "AcceleratorError: CUDA error: CUDA-capable device(s) is/are busy or unavailable"
    assert tries(busy, GPU=0.25) == [0.25, 1, 1, 1, 1]
    assert tries("KeyError: 3", nodes_go=True, GPU=0.25) == tries(None, GPU=0.25) == [0.25] * 4
    assert len(tries(None, nodes_go=True, CPU=1)) == 4 + MOST_FORGIVEN


@pytest.mark.parametrize("device", ["cuda", "auto"])
def test_an_unusable_card_is_named_before_ray_starts(device, monkeypatch, capsys):
    monkeypatch.setattr("grid.launch.worker.unusable_card", lambda: "Too old a driver.")
    monkeypatch.setattr("grid.launch.cluster.connected", lambda *_: nullcontext())
    with Cluster(Request(device), None) as cluster:
        if device == "cuda":
            with pytest.raises(InputError, match="Too old a driver"):
                _ = cluster.ray
        else:
            assert cluster.ray is None and not cluster.request.wants_card([{"GPU": 1}])
            assert "Too old a driver" in capsys.readouterr().err


def test_a_worker_is_told_its_share_and_notices_locks_that_it_does_not_share(
    world, tmp_path, monkeypatch
):
    monkeypatch.setenv("MMT_CARD_SHARE", "left by the last trial")
    monkeypatch.setattr(worker, "prepare", lambda *_, **__: CPU)
    (cell,) = (sweep := Sweep(tmp_path, world)).plan().cells
    (tmp_path / worker.SOURCES).write_text("{}")
    job = {"id": cell.folder.id, "config": cell.settings, "precision": "float32"}
    job |= {"data": str(world), "out": str(sweep.out), "marker": str(tmp_path)}

    def work(**resources):
        ended = worker.work({"job": json.dumps(job | {"resources": resources})})
        return ended["cause"], os.environ.get("MMT_CARD_SHARE")

    assert work(CPU=1, GPU=0.5) == (worker.LOCKS_APART, "0.5") and cell.status() == "pending"
    with locked(tmp_path / worker.LOCK):
        assert work(CPU=1) == ("", None)


def test_the_longest_trials_start_first_and_those_that_would_wait_last(world, tmp_path):
    products = [{"size": ["tiny", "base"]}, {"objective": "a2c"}, {"max_updates": "5"}]
    plan = Plan(Space(name="s", products=products), {}, DataFolder(world), Store(tmp_path))
    assert [plan.cells.index(cell) for cell in longest_first(plan, plan.cells)] == [1, 2, 3, 0]


def notes_of(sweep, declared, seconds, *more, **options):
    environment = {"DECLARED": json.dumps(declared), "SECONDS_A_TRIAL": str(seconds)}
    sweep.run(*more, program=["-c", NOTE_TAKER], **environment, **options)
    return list(map(json.loads, (sweep.out / "notes").read_text().splitlines()))


def most_at_once(notes):
    """By card."""
    moments = [Counter(c for c, _, start, end in notes if start <= at < end) for *_, at, _ in notes]
    return {card: max(moment[card] for moment in moments) for card, *_ in notes}


@pytest.mark.slow
@pytest.mark.parametrize(("width", "to_a_card"), [(128, 4), (512, 2)])
def test_trials_are_packed_onto_cards(world, tmp_path, width, to_a_card):
    sweep = Sweep(tmp_path, world, products={"width": width}, seeds=list(range(2 * to_a_card + 1)))
    notes = notes_of(sweep, {"num_cpus": 12, "num_gpus": 2}, 30)
    assert most_at_once(notes) == {"0": to_a_card, "1": to_a_card}


@pytest.mark.slow
def test_a_trial_that_runs_out_of_memory_gets_a_larger_share(world, tmp_path):
    notes = notes_of(Sweep(tmp_path, world), {"num_cpus": 1, "num_gpus": 1}, 0, NEEDS="0.6")
    assert [note[:2] for note in notes] == [["0", {"CPU": 1, "GPU": 1}]]


@pytest.mark.slow
def test_confined_to_one_cpu_the_grid_runs_one_trial_at_a_time(world, tmp_path):
    prefix = ["taskset", "-c", min(os.sched_getaffinity(0))]
    notes = notes_of(Sweep(tmp_path, world, seeds=[1, 2, 3]), {}, 5, prefix=prefix)
    assert len(notes) == 3 and list(most_at_once(notes).values()) == [1]


@pytest.mark.slow
def test_a_request_that_can_never_be_met_is_an_error(world, tmp_path):
    done = Sweep(tmp_path, world).run("--cpus-per-trial", 999)
    assert done.returncode == 2 and "A trial asks for 999 CPU" in done.stderr


def test_data_uploaded_after_the_shell_started_is_used(own_world, tmp_path, monkeypatch, mmt_grid):
    uploads = tmp_path / "shared/data"
    uploads.mkdir(parents=True)
    monkeypatch.setattr(os, "environ", os.environ | {"MMT_UPLOADS": str(uploads)})
    assert mmt_grid("--help").returncode == 0 and "MMT_DATA" not in os.environ
    own_world.replace(uploads)
    Sweep(tmp_path, uploads)
    listed = mmt_grid("--space", tmp_path / "toy.yaml", "--dry-run")
    assert listed.returncode == 0 and os.environ["MMT_DATA"] == str(uploads)


@pytest.mark.slow
def test_the_grid_runs_from_an_environment_whose_path_has_a_space(world, tmp_path, monkeypatch):
    (tmp_path / "my projects").symlink_to(sys.prefix)
    python = tmp_path / "my projects" / Path(sys.executable).relative_to(sys.prefix)
    monkeypatch.setattr(sys, "executable", str(python))
    assert Sweep(tmp_path, world).run().returncode == 0
