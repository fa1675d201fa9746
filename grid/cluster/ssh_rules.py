"""Closes SSH on an AWS cluster to strangers. Ray opens it to all, and has no setting against that.

    python3 ssh_rules.py CONFIG INSTANCE CLIENT

SSH stays open to the ranges in the config's `provider.ssh_from` or, if it lists none, to CLIENT,
the address that runs `ray up`. Rules that the user has added stay too. This script runs on the head
before the project is installed, and needs only boto3.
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
    """Return the ranges of addresses that may connect, and refuse any that shut the user out.

    `named` is the config's `ssh_from`. If that is empty, only the user's address, `client`, may.
    """
    ranges = [named] if isinstance(named, str) else named
    if not ranges:
        ranges = [client]
    networks = [ip_network(text, strict=False) for text in ranges]
    if not any(ip_address(client) in network for network in networks):
        raise ValueError(f"it lacks your own address, {client}, so it would lock you out")
    return {str(network) for network in networks}


def narrow(ec2: Any, instance_id: str, cluster: str, allowed: set[str]) -> None:
    """Open SSH only to the `allowed` ranges, in the security group that Ray made for a cluster."""
    head = ec2.describe_instances(InstanceIds=[instance_id])["Reservations"][0]["Instances"][0]
    group_ids = [group["GroupId"] for group in head["SecurityGroups"]]
    for group in ec2.describe_security_groups(GroupIds=group_ids)["SecurityGroups"]:
        if group["GroupName"] == f"ray-autoscaler-{cluster}":  # any other is the user's own
            _narrow_group(ec2, group, allowed)


def _narrow_group(ec2: Any, group: dict[str, Any], allowed: set[str]) -> None:
    """Add the allowed ranges to a group, and remove the others that Ray or this script added."""
    descriptions = _ssh_ranges(group)
    removable = {cidr for cidr, note in descriptions.items() if note == OURS or cidr == EVERYONE}
    users_own = descriptions.keys() - removable

    # The new ranges go in first, so that the user is never shut out.
    to_add = sorted(allowed - descriptions.keys())
    if to_add:
        ranges = [{"CidrIp": cidr, "Description": OURS} for cidr in to_add]
        ec2.authorize_security_group_ingress(
            GroupId=group["GroupId"], IpPermissions=[SSH | {"IpRanges": ranges}]
        )
    to_remove = sorted(removable - allowed)
    if to_remove:
        ranges = [{"CidrIp": cidr} for cidr in to_remove]
        ec2.revoke_security_group_ingress(
            GroupId=group["GroupId"], IpPermissions=[SSH | {"IpRanges": ranges}]
        )
    print(f"SSH is open to {', '.join(sorted(allowed | users_own))}.")


def _ssh_ranges(group: dict[str, Any]) -> dict[str, str | None]:
    """Return each range of addresses that a security group lets reach SSH, with its description."""
    descriptions = {}
    for rule in group["IpPermissions"]:
        if SSH.items() <= rule.items():
            for ip_range in rule["IpRanges"]:
                descriptions[ip_range["CidrIp"]] = ip_range.get("Description")
    return descriptions


def main(config_file: str, instance_id: str, client: str) -> None:
    """Apply the config's rules to the head's security group, or exit with a message on why not."""
    config = json.loads(Path(config_file).read_text())
    try:
        allowed = allowed_ranges(config["provider"].get("ssh_from") or [], client)
    except ValueError as error:
        sys.exit(f"Mend ssh_from in cluster.yaml, and run `ray up` again: {error}.")
    try:
        ec2 = boto3.client("ec2", region_name=config["provider"]["region"])
        narrow(ec2, instance_id, config["cluster_name"], allowed)
    except (BotoCoreError, ClientError) as error:
        sys.exit(f"SSH could not be closed to other addresses: {error}")


if __name__ == "__main__":
    main(config_file=sys.argv[1], instance_id=sys.argv[2], client=sys.argv[3])
