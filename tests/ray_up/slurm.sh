#!/usr/bin/env bash
# A real Slurm with two nodes. Each has its own network, processes, host name and temporary folder,
# and the two networks reach nothing but each other. Needs Linux, root, Slurm and munge.
set -euo pipefail
if [[ $$ != 1 ]]; then
  exec unshare --net --pid --mount --uts --fork --kill-child --mount-proc "$0" "$@"
fi
ip link set lo up

if [[ ${1:-} ]]; then  # node $1, inside what follows
  hostname "node$1"
  mount -t tmpfs tmpfs /var/tmp
  until ip link show "wire$1" &> /dev/null; do sleep 0.1; done
  ip address add "10.99.0.$1/24" dev "wire$1"
  ip link set "wire$1" up
  if [[ $1 == 1 ]]; then slurmctld -D &> /mnt/slurmctld.log & fi
  slurmd -D -N "node$1" &> "/mnt/slurmd$1.log" &
  wait
fi

script="$(realpath "$0")"
cd "$(dirname "$script")/../.."
mount -t tmpfs tmpfs /mnt
mount -t tmpfs tmpfs /run
mkdir -p /run/munge /mnt/{home,shared,state}
export PATH="$PWD/.venv/bin:$PATH:/usr/sbin" PYTHONPATH="$PWD" HOME=/mnt/home TMPDIR=/var/tmp
export SLURM_CONF=/mnt/slurm.conf OMP_NUM_THREADS=1 MMT_CACHE=/mnt/shared/cache
printf '127.0.0.1 localhost\n10.99.0.1 node1\n10.99.0.2 node2\n' > /mnt/hosts
mount --bind /mnt/hosts /etc/hosts
cat > $SLURM_CONF <<END
ClusterName=test
SlurmctldHost=node1
SlurmUser=root
AuthInfo=cred_expire=20
StateSaveLocation=/mnt/state
SlurmdSpoolDir=/var/tmp/slurmd
SlurmdPidFile=/var/tmp/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SlurmdParameters=config_overrides
ReturnToService=2
NodeName=node[1-2] CPUs=1 RealMemory=4000
PartitionName=all Nodes=ALL Default=YES
END
hostname localhost
mungekey --create --keyfile /mnt/munge.key
munged --force --key-file /mnt/munge.key --log-file /mnt/munge.log --seed-file /mnt/munge.seed

ip link add wire1 type veth peer name wire2
for node in 2 1; do
  "$script" $node &
  until [[ $(readlink /proc/$!/ns/net) != "$(readlink /proc/$$/ns/net)" ]]; do sleep 0.1; done
  ip link set "wire$node" netns $!
done
nsenter --net --target $! python -m tests.ray_up.slurm_scenario || { tail /mnt/*.log; exit 1; }
