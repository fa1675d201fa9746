#!/usr/bin/env bash
# A space on one or more Slurm nodes. With the environment active, and any flags of mmt-grid:
#   sbatch --nodes=2 grid/cluster/slurm.sbatch --space regularization --data DIR --out DIR
#SBATCH --job-name=mmt-grid
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --gres=gpu:1
#SBATCH --mem=32G
#SBATCH --time=12:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120
# On one node locks stay there, so two jobs must never share a results folder at one time.
#SBATCH --dependency=singleton
set -uo pipefail

# NFS is no place for SQLite, and may have no locks, which only several nodes need it for.
scratch="$(mktemp -d)"
trap 'rm -rf "$scratch"' EXIT
if ((${SLURM_JOB_NUM_NODES:-1} == 1)); then export MMT_LOCKS="$scratch/locks"; fi
export MLFLOW_TRACKING_URI="${MLFLOW_TRACKING_URI:-sqlite:///$scratch/mlflow.db}"

mmt-grid --address slurm "$@" &
grid=$!
trap 'out_of_time=1; kill -TERM $grid' USR1
trap 'kill -TERM $grid' TERM
wait $grid
status=$?
wait  # a signal ends the first wait early
if [[ -n "${out_of_time:-}" ]]; then
  scontrol requeue "$SLURM_JOB_ID"
fi
if [[ $MLFLOW_TRACKING_URI == *$scratch* ]]; then
  echo "That MLflow database goes with this job. Leave --tracking-uri out, and it is made again."
fi
exit $status
