#!/usr/bin/env bash
# The real `ray up` with grid/cluster/lab.yaml: a head and a worker, a sweep on both, and the
# worker lost midway. It all happens in a network namespace that has nothing but loopback.
# Needs Linux, root, sshd and rsync.
set -euo pipefail
here="$(cd "$(dirname "$0")" && pwd)"
if [[ $$ != 1 ]]; then
  exec unshare --net --pid --mount --fork --kill-child --mount-proc "$0"
fi
ip link set lo up
mount -t tmpfs tmpfs /mnt
mount -t tmpfs tmpfs /run && mkdir /run/sshd
cd "$here/../.."
export PATH="$PWD/.venv/bin:$PATH" HOME=/mnt/laptop TMPDIR=/mnt/laptop RAY_UP_enable_autoscaler_v2=0
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=off OMP_NUM_THREADS=1
mkdir -p ~/.ssh /mnt/shared
ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/id_ed25519

for node in 2 3; do
  unshare --pid --mount --uts --fork --kill-child --mount-proc "$here/node.sh" $node &
done
worker=$!
sed -e s/HEAD_ADDRESS/127.0.0.2/ -e s/WORKER_ADDRESS/127.0.0.3/ -e s/LOGIN/root/ \
  -e 's|/shared cuda|/mnt/shared cpu|' -e "s|~/.ssh|$HOME/.ssh|" \
  -e 's/afresh ray start/& --num-cpus=1 --object-store-memory=100000000/' \
  grid/cluster/lab.yaml > ~/lab.yaml
python -m tests.ray_up.scenario ~/lab.yaml $worker
