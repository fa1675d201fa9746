"""The results' volume through three heads. moto's have no machine, so `ray up` is ended when it
comes to SSH, and the head's first step is run from here."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import boto3
import yaml

ROOT, CHECKOUT = Path.cwd(), Path("/mnt/checkout")
cluster = yaml.safe_load(Path("cluster.yaml").read_text())
region = cluster["provider"]["region"]
ec2 = boto3.client("ec2", region_name=region)


def heads():
    running = [{"Name": "instance-state-name", "Values": ["pending", "running"]}]
    found = ec2.describe_instances(Filters=running)["Reservations"]
    return [each["InstanceId"] for reservation in found for each in reservation["Instances"]]


def lasting():
    """The volumes that do not go with an instance."""
    volumes = ec2.describe_volumes()["Volumes"]
    goes = [v for v in volumes if any(a["Device"] == "/dev/sda1" for a in v["Attachments"])]
    return {each["VolumeId"]: each for each in volumes if each not in goes}


def ray(command):
    (CHECKOUT / "cluster.yaml").write_text(yaml.safe_dump(cluster))
    words = ["ray", command, "-y", "cluster.yaml"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    environment = os.environ | {"PYTHONUNBUFFERED": "1", "PATH": f"/mnt/bin:{os.environ['PATH']}"}
    with subprocess.Popen(words, cwd=CHECKOUT, env=environment, **pipes) as process:
        for line in process.stdout:
            print(" ", line.rstrip(), flush=True)
            if command == "up" and "Waiting for SSH" in line:  # every file to mount has been read
                return process.kill()
    assert command == "down" and process.returncode == 0


def take_over():
    (head,) = heads()
    step = [sys.executable, CHECKOUT / "grid/cluster/volume.py", region, head]
    volume = subprocess.check_output(step, text=True).strip()
    assert lasting()[volume]["Attachments"][0]["InstanceId"] == head
    return head, volume


def open_to():
    groups = ec2.describe_security_groups()["SecurityGroups"]
    rules = (rule for group in groups for rule in group["IpPermissions"])
    return {each["CidrIp"] for rule in rules for each in rule["IpRanges"]}


def narrow_ssh(client):
    (config := Path("/mnt/bootstrap.json")).write_text(json.dumps(cluster))
    step = [sys.executable, CHECKOUT / "grid/cluster/ssh_rules.py", config, *heads(), client]
    return subprocess.run(step).returncode


for path in map(Path, cluster["file_mounts"].values()):  # as an unpacked archive, with no .git
    CHECKOUT.mkdir(exist_ok=True)
    if path.name != ".git":
        (shutil.copytree if path.is_dir() else shutil.copy)(ROOT / path, CHECKOUT / path)
Path("/mnt/bin").mkdir()
Path("/mnt/bin/ssh").symlink_to(shutil.which("false"))  # moto makes its heads' addresses up
for _ in range(600):
    with socket.socket() as probe:
        if not probe.connect_ex(("127.0.0.1", 5555)):
            break
    time.sleep(0.5)

print("A first head.")
ray("up")
first, volume = take_over()
assert take_over() == (first, volume) and list(lasting()) == [volume]

print("SSH.")
assert open_to() == {"0.0.0.0/0"}
assert narrow_ssh("198.51.100.7") == 0 and open_to() == {"198.51.100.7/32"}
cluster["provider"]["ssh_from"] = ["203.0.113.0/24"]
assert narrow_ssh("198.51.100.7") == 1 and open_to() == {"198.51.100.7/32"}
assert narrow_ssh("203.0.113.9") == 0 and open_to() == {"203.0.113.0/24"}

print("A larger volume, which makes Ray replace the head.")
cluster["available_node_types"]["head"]["node_config"]["BlockDeviceMappings"][1]["Ebs"] |= {
    "VolumeSize": 400
}
ray("up")
second, same = take_over()
assert second != first and same == volume and open_to() == {"203.0.113.0/24"}
assert {key: each["Size"] for key, each in lasting().items()} == {volume: 400}

print("ray down.")
ray("down")
assert not heads() and lasting()[volume]["State"] == "available"
named = ec2.describe_volumes(Filters=[{"Name": "tag:Name", "Values": ["mmt-grid"]}])["Volumes"]
assert [each["VolumeId"] for each in named] == [volume]  # as the docs look for it

print("A head in another zone.")
cluster["provider"]["availability_zone"] = f"{region}a"
assert lasting()[volume]["AvailabilityZone"] != f"{region}a"
ray("up")
copy = take_over()[1]
assert lasting().keys() == {volume, copy} and lasting()[copy]["SnapshotId"]
assert lasting()[copy]["Size"] == 400 and take_over()[1] == copy
print("Passed.")
