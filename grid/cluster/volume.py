"""The volume that holds /shared on AWS. It outlives every head, and the next one takes it over.

    python3 volume.py REGION INSTANCE    prints the id of the volume to mount

Each head is launched with a blank volume that AWS never deletes. The first is kept. A later head
swaps its blank one for that. This runs before the project is installed, and needs only boto3.
"""

import sys
import time
from typing import Any

import boto3
from botocore.exceptions import BotoCoreError, ClientError

CLUSTER = "ray-cluster-name"  # Ray's tag of an instance
HOLDS = "mmt-grid-results"  # our tag of a volume that is not blank. Its value is the cluster's name
BLANK_DEVICE, KEPT_DEVICE = "/dev/sdf", "/dev/sdg"
PATIENCE = {"Delay": 5, "MaxAttempts": 180}
Volume = dict[str, Any]


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def take_over(ec2: Any, instance_id: str) -> str:
    head = ec2.describe_instances(InstanceIds=[instance_id])["Reservations"][0]["Instances"][0]
    cluster, zone = _tags(head)[CLUSTER], head["Placement"]["AvailabilityZone"]
    attached = _volumes(ec2, "attachment.instance-id", instance_id)
    new = (volume for volume in attached if volume["Attachments"][0]["Device"] == BLANK_DEVICE)
    blank = next((volume for volume in new if HOLDS not in _tags(volume)), None)
    kept = max(_volumes(ec2, f"tag:{HOLDS}", cluster), key=lambda v: v["CreateTime"], default=None)
    if kept is None:
        if blank is None:
            sys.exit(f"The head has no volume for results. cluster.yaml needs its {BLANK_DEVICE}.")
        ec2.create_tags(Resources=[blank["VolumeId"]], Tags=[{"Key": HOLDS, "Value": cluster}])
        return blank["VolumeId"]
    if kept["VolumeId"] not in [volume["VolumeId"] for volume in attached]:
        say(f"Taking over the results on {kept['VolumeId']}, once the last head has let go of it.")
        _wait(ec2, "volume_available", kept)
        if kept["AvailabilityZone"] != zone:
            kept = _copied(ec2, kept, zone)
        ec2.attach_volume(VolumeId=kept["VolumeId"], InstanceId=instance_id, Device=KEPT_DEVICE)
        _wait(ec2, "volume_in_use", kept)
    if blank:
        if blank["Size"] > kept["Size"]:
            _grow(ec2, kept["VolumeId"], blank["Size"])
        elif blank["Size"] < kept["Size"]:
            say(f"A volume cannot shrink, so it keeps its {kept['Size']} GB.")
        ec2.detach_volume(VolumeId=blank["VolumeId"], InstanceId=instance_id, Device=BLANK_DEVICE)
        _wait(ec2, "volume_available", blank)
        ec2.delete_volume(VolumeId=blank["VolumeId"])
    return kept["VolumeId"]


def _grow(ec2: Any, volume_id: str, size: int) -> None:
    """It waits until the machine sees the new size, so that the file system can follow."""
    change = ec2.modify_volume(VolumeId=volume_id, Size=size)["VolumeModification"]
    while change["ModificationState"] == "modifying":
        time.sleep(PATIENCE["Delay"])
        changes = ec2.describe_volumes_modifications(VolumeIds=[volume_id])
        change = changes["VolumesModifications"][0]


def _copied(ec2: Any, volume: Volume, zone: str) -> Volume:
    """A volume stays in its zone, and Ray launches a head wherever there is room."""
    say(f"It lies in {volume['AvailabilityZone']}. Copying it to {zone}, which may take an hour.")
    tags = volume["Tags"]
    snapshot = ec2.create_snapshot(
        VolumeId=volume["VolumeId"], TagSpecifications=[{"ResourceType": "snapshot", "Tags": tags}]
    )["SnapshotId"]
    hours = {"Delay": 15, "MaxAttempts": 2400}
    ec2.get_waiter("snapshot_completed").wait(SnapshotIds=[snapshot], WaiterConfig=hours)
    copy = ec2.create_volume(
        SnapshotId=snapshot,
        AvailabilityZone=zone,
        VolumeType=volume["VolumeType"],
        TagSpecifications=[{"ResourceType": "volume", "Tags": tags}],
    )
    _wait(ec2, "volume_available", copy)
    ec2.delete_snapshot(SnapshotId=snapshot)
    say(f"{volume['VolumeId']} is no longer used. It costs money until you delete it.")
    return copy


def _volumes(ec2: Any, key: str, value: str) -> list[Volume]:
    found = ec2.describe_volumes(Filters=[{"Name": key, "Values": [value]}])["Volumes"]
    return [volume for volume in found if volume["State"] not in ("deleting", "deleted", "error")]


def _tags(resource: dict[str, Any]) -> dict[str, str]:
    return {tag["Key"]: tag["Value"] for tag in resource.get("Tags", [])}


def _wait(ec2: Any, state: str, volume: Volume) -> None:
    ec2.get_waiter(state).wait(VolumeIds=[volume["VolumeId"]], WaiterConfig=PATIENCE)


if __name__ == "__main__":
    try:
        print(take_over(boto3.client("ec2", region_name=sys.argv[1]), sys.argv[2]))
    except (BotoCoreError, ClientError) as error:
        sys.exit(f"The results' volume could not be attached, and none was lost: {error}")
