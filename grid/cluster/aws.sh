#!/usr/bin/env bash
# What only AWS needs: system packages, SSH's addresses, and the results' volume at /shared.
#   aws.sh head|worker|pin-image
set -euo pipefail

packages() {
  cloud-init status --wait > /dev/null || true  # it reports mere warnings as failure
  # A new machine updates itself for a while, and `update` does not wait for that lock.
  for try in {1..60}; do
    sudo apt-get -qq update && break
    ((try < 60)) || exit 1
    echo "apt is busy. Trying again in 10 s."
    sleep 10
  done
  sudo DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=600 -qq install "$@"
}

mount_results() {
  local region instance volume device status=0
  region="$(cloud-init query region)" instance="$(cloud-init query instance_id)"
  volume="$(/usr/bin/python3 "$(dirname "$0")/volume.py" "$region" "$instance")"
  device="/dev/disk/by-id/nvme-Amazon_Elastic_Block_Store_${volume/-/}"
  for _ in {1..60}; do [[ -e $device ]] || sleep 2; done
  sudo head -c 1 "$device" > /dev/null  # blkid takes a disk that it cannot read for a blank one
  sudo blkid -p "$device" > /dev/null || status=$?
  if ((status == 2)); then sudo mkfs.ext4 -q -m 0 "$device"; fi
  sudo mkdir -p /shared
  grep -qF "$device" /etc/fstab || echo "$device /shared ext4 nofail 0 2" | sudo tee -a /etc/fstab
  mountpoint -q /shared || sudo mount /shared
  sudo resize2fs "$device"
  sudo chown "$USER" /shared
}

case $1 in
  head)
    packages python3-venv python3-boto3 gcc tmux nfs-kernel-server
    /usr/bin/python3 "$(dirname "$0")/ssh_rules.py" ~/ray_bootstrap_config.yaml \
      "$(cloud-init query instance_id)" "${SSH_CONNECTION%% *}"
    mount_results
    # Only the cluster's own security group can reach the NFS port.
    echo '/shared *(rw,sync,no_subtree_check,mountpoint)' | sudo tee /etc/exports > /dev/null
    sudo exportfs -ra
    grep -qxF 'cd ~/mmt-grid' ~/.bashrc || echo 'cd ~/mmt-grid' >> ~/.bashrc
    ;;
  worker)
    packages python3-venv gcc nfs-common
    # Only the table of mounts is read, since a head that was replaced would never answer.
    mounted="$(awk '$2 == "/shared" { print $1 }' /proc/mounts)"
    if [[ $mounted != "$RAY_HEAD_IP:/shared" ]]; then
      [[ -z $mounted ]] || sudo umount --lazy --no-canonicalize /shared
      sudo mkdir -p /shared
      # Without `lookupcache`, a file that another node has just written may seem absent.
      sudo mount -t nfs4 -o lookupcache=positive "$RAY_HEAD_IP:/shared" /shared
    fi
    ;;
  pin-image)
    # Workers get the head's own image. Its role may not look the newest one up.
    image="$(cloud-init query ds.meta_data.ami_id)"
    sed -i -E "s|resolve:ssm:[[:alnum:]/._-]+|$image|g" ~/ray_bootstrap_config.yaml
    ;;
esac
