"""Attaches the volume that holds /shared to an AWS cluster's head. It outlives every head.

    python3 volume.py REGION INSTANCE    prints the id of the volume to mount

Each head is launched with a blank volume that AWS never deletes. The first is kept. A later head
swaps its blank one for that. This runs before the project is installed, and needs only boto3.

The *head* is the machine that `ray up` starts first, and /shared is where the results are kept.
"""

import sys
import time
from typing import Any

import boto3
from botocore.exceptions import BotoCoreError, ClientError

CLUSTER = "ray-cluster-name"  # Ray's tag of an instance
HOLDS = "mmt-grid-results"  # our tag of a volume that is not blank. Its value is the cluster's name
BLANK_DEVICE = "/dev/sdf"
KEPT_DEVICE = "/dev/sdg"
PATIENCE = {"Delay": 5, "MaxAttempts": 180}
Volume = dict[str, Any]


def say(message: str) -> None:
    """Print to standard error, since the calling script reads the volume's id from the output."""
    print(message, file=sys.stderr, flush=True)


def take_over(ec2: Any, instance_id: str) -> str:
    """See that the cluster's volume of results is attached to this head, and return its id.

    A cluster's first head tags its blank volume as that volume. A later head attaches the tagged
    one, grows it if the blank one is larger, and deletes the blank one.
    """
    head = ec2.describe_instances(InstanceIds=[instance_id])["Reservations"][0]["Instances"][0]
    cluster = _tags(head)[CLUSTER]
    attached = _volumes(ec2, "attachment.instance-id", instance_id)
    blank = _blank_volume(attached)
    earlier_volumes = _volumes(ec2, f"tag:{HOLDS}", cluster)

    if not earlier_volumes:  # this is the cluster's first head
        if blank is None:
            sys.exit(f"The head has no volume for results. cluster.yaml needs its {BLANK_DEVICE}.")
        ec2.create_tags(Resources=[blank["VolumeId"]], Tags=[{"Key": HOLDS, "Value": cluster}])
        return blank["VolumeId"]

    kept = max(earlier_volumes, key=lambda volume: volume["CreateTime"])
    if kept["VolumeId"] not in [volume["VolumeId"] for volume in attached]:
        kept = _attach(ec2, kept, head)
    if blank:
        _match_size(ec2, kept, blank["Size"])
        ec2.detach_volume(VolumeId=blank["VolumeId"], InstanceId=instance_id, Device=BLANK_DEVICE)
        _wait(ec2, "volume_available", blank)
        ec2.delete_volume(VolumeId=blank["VolumeId"])
    return kept["VolumeId"]


def _blank_volume(attached: list[Volume]) -> Volume | None:
    """Return the volume that the head was launched with, unless it has come to hold results."""
    for volume in attached:
        if volume["Attachments"][0]["Device"] == BLANK_DEVICE and HOLDS not in _tags(volume):
            return volume
    return None


def _attach(ec2: Any, volume: Volume, head: dict[str, Any]) -> Volume:
    """Attach an earlier head's volume to this one. Return it, or the copy that replaced it."""
    say(f"Taking over the results on {volume['VolumeId']}, once the last head has let go of it.")
    _wait(ec2, "volume_available", volume)
    zone = head["Placement"]["AvailabilityZone"]
    if volume["AvailabilityZone"] != zone:
        volume = _copied(ec2, volume, zone)
    ec2.attach_volume(
        VolumeId=volume["VolumeId"], InstanceId=head["InstanceId"], Device=KEPT_DEVICE
    )
    _wait(ec2, "volume_in_use", volume)
    return volume


def _match_size(ec2: Any, volume: Volume, gigabytes: int) -> None:
    """Grow a volume to the size that cluster.yaml now asks for, or say that it cannot shrink."""
    if gigabytes > volume["Size"]:
        _grow(ec2, volume["VolumeId"], gigabytes)
    elif gigabytes < volume["Size"]:
        say(f"A volume cannot shrink, so it keeps its {volume['Size']} GB.")


def _grow(ec2: Any, volume_id: str, size: int) -> None:
    """Enlarge a volume, and wait until the machine sees it, so that the file system can grow."""
    change = ec2.modify_volume(VolumeId=volume_id, Size=size)["VolumeModification"]
    while change["ModificationState"] == "modifying":
        time.sleep(PATIENCE["Delay"])
        changes = ec2.describe_volumes_modifications(VolumeIds=[volume_id])
        change = changes["VolumesModifications"][0]


def _copied(ec2: Any, volume: Volume, zone: str) -> Volume:
    """Copy a volume into another availability zone, through a snapshot, and return the copy.

    A volume can be attached only in its own zone, and Ray launches a head wherever there is room.
    """
    say(f"It lies in {volume['AvailabilityZone']}. Copying it to {zone}, which may take an hour.")
    tags = volume["Tags"]
    snapshot = ec2.create_snapshot(
        VolumeId=volume["VolumeId"], TagSpecifications=[{"ResourceType": "snapshot", "Tags": tags}]
    )["SnapshotId"]
    ten_hours = {"Delay": 15, "MaxAttempts": 2400}
    ec2.get_waiter("snapshot_completed").wait(SnapshotIds=[snapshot], WaiterConfig=ten_hours)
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
    """List the usable volumes that match one of EC2's filters."""
    volumes = ec2.describe_volumes(Filters=[{"Name": key, "Values": [value]}])["Volumes"]
    return [volume for volume in volumes if volume["State"] not in ("deleting", "deleted", "error")]


def _tags(resource: dict[str, Any]) -> dict[str, str]:
    """Return the tags of an instance or a volume as a dict. EC2 gives them as a list."""
    return {tag["Key"]: tag["Value"] for tag in resource.get("Tags", [])}


def _wait(ec2: Any, state: str, volume: Volume) -> None:
    """Wait until a volume reaches a state, which is the name of one of boto3's waiters."""
    ec2.get_waiter(state).wait(VolumeIds=[volume["VolumeId"]], WaiterConfig=PATIENCE)


if __name__ == "__main__":
    try:
        print(take_over(boto3.client("ec2", region_name=sys.argv[1]), sys.argv[2]))
    except (BotoCoreError, ClientError) as error:
        sys.exit(f"The results' volume could not be attached, and none was lost: {error}")
