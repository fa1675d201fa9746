#!/usr/bin/env bash
# What only AWS needs: system packages, and the head's /shared on every worker.
#   aws.sh head|worker|pin-image
set -euo pipefail

packages() {
  cloud-init status --wait > /dev/null || true  # it reports mere warnings as failure
  sudo apt-get -o DPkg::Lock::Timeout=600 -qq update
  sudo DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=600 -qq install "$@"
}

case $1 in
  head)
    packages python3-venv gcc tmux nfs-kernel-server
    sudo install -d -o "$USER" /shared
    # Only the cluster's own security group can reach the NFS port.
    echo '/shared *(rw,sync,no_subtree_check)' | sudo tee /etc/exports > /dev/null
    sudo exportfs -ra
    grep -qxF 'cd ~/mmt-grid' ~/.bashrc || echo 'cd ~/mmt-grid' >> ~/.bashrc
    ;;
  worker)
    packages python3-venv gcc nfs-common
    sudo mkdir -p /shared
    # Without `lookupcache`, a file that another node has just written may seem absent.
    mountpoint -q /shared || sudo mount -t nfs4 -o lookupcache=positive "$RAY_HEAD_IP:/shared" /shared
    ;;
  pin-image)
    # Workers get the head's own image. Its role may not look the newest one up.
    image="$(cloud-init query ds.meta_data.ami_id)"
    sed -i -E "s|resolve:ssm:[[:alnum:]/._-]+|$image|g" ~/ray_bootstrap_config.yaml
    ;;
esac
