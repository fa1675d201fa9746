"""Who may reach SSH on AWS. Ray opens it to every address, and has no setting against that.

    python3 ssh_rules.py CONFIG INSTANCE CLIENT

It leaves the addresses in the config's `provider.ssh_from` or, with none, that of the client which
runs `ray up`. Rules that the user has added stay. This runs before the project is installed.
"""

import json
import sys
from ipaddress import ip_address, ip_network
from pathlib import Path
from typing import Any

import boto3
from botocore.exceptions import BotoCoreError, ClientError

EVERYONE = "0.0.0.0/0"
OURS = "mmt-grid"  # the description of the rules that this script adds
SSH = {"IpProtocol": "tcp", "FromPort": 22, "ToPort": 22}


def allowed_ranges(named: list[str] | str, client: str) -> set[str]:
    listed = [named] if isinstance(named, str) else named
    networks = [ip_network(text, strict=False) for text in listed or [client]]
    if not any(ip_address(client) in network for network in networks):
        raise ValueError(f"it lacks your own address, {client}, so it would lock you out")
    return set(map(str, networks))


def narrow(ec2: Any, instance_id: str, cluster: str, allowed: set[str]) -> None:
    head = ec2.describe_instances(InstanceIds=[instance_id])["Reservations"][0]["Instances"][0]
    ids = [group["GroupId"] for group in head["SecurityGroups"]]
    for group in ec2.describe_security_groups(GroupIds=ids)["SecurityGroups"]:
        if group["GroupName"] != f"ray-autoscaler-{cluster}":
            continue  # the user's own
        rules = (rule for rule in group["IpPermissions"] if SSH.items() <= rule.items())
        present = {r["CidrIp"]: r.get("Description") for rule in rules for r in rule["IpRanges"]}
        ours = {cidr for cidr, note in present.items() if note == OURS or cidr == EVERYONE}
        if new := sorted(allowed - present.keys()):
            ranges = [{"CidrIp": cidr, "Description": OURS} for cidr in new]
            ec2.authorize_security_group_ingress(
                GroupId=group["GroupId"], IpPermissions=[SSH | {"IpRanges": ranges}]
            )
        if old := sorted(ours - allowed):
            ranges = [{"CidrIp": cidr} for cidr in old]
            ec2.revoke_security_group_ingress(
                GroupId=group["GroupId"], IpPermissions=[SSH | {"IpRanges": ranges}]
            )
        print(f"SSH is open to {', '.join(sorted(allowed | (present.keys() - ours)))}.")


if __name__ == "__main__":
    config = json.loads(Path(sys.argv[1]).read_text())
    try:
        wanted = allowed_ranges(config["provider"].get("ssh_from") or [], sys.argv[3])
    except ValueError as error:
        sys.exit(f"Mend ssh_from in cluster.yaml, and run `ray up` again: {error}.")
    try:
        client = boto3.client("ec2", region_name=config["provider"]["region"])
        narrow(client, sys.argv[2], config["cluster_name"], wanted)
    except (BotoCoreError, ClientError) as error:
        sys.exit(f"SSH could not be closed to other addresses: {error}")
