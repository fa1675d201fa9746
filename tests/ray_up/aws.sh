#!/usr/bin/env bash
# The real `ray up cluster.yaml` against moto, in a network namespace that has nothing but loopback.
# Needs Linux, root, and moto_server on the path or in MOTO_SERVER.
set -euo pipefail
if [[ $$ != 1 ]]; then
  exec unshare --net --pid --mount --fork --kill-child --mount-proc "$0"
fi
ip link set lo up
mount -t tmpfs tmpfs /mnt
cd "$(dirname "$0")/../.."
unset "${!AWS_@}"
export PATH="$PWD/.venv/bin:$PATH" HOME=/mnt TMPDIR=/mnt
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=off
export AWS_ENDPOINT_URL=http://127.0.0.1:5555 AWS_EC2_METADATA_DISABLED=true NO_PROXY=127.0.0.1
export AWS_ACCESS_KEY_ID=made-up AWS_SECRET_ACCESS_KEY=made-up MOTO_IAM_LOAD_MANAGED_POLICIES=true
"${MOTO_SERVER:-moto_server}" -H 127.0.0.1 -p 5555 > /mnt/moto.log 2>&1 &
python -m tests.ray_up.aws_scenario || { grep -A40 Traceback /mnt/moto.log | tail -40; exit 1; }
