#!/usr/bin/env bash
# What `ray up` runs on each node, on AWS and in a lab.
#   node.sh install head|worker SHARED_FOLDER cuda|cpu
#   node.sh serve_mlflow [FOLDER_ON_A_LOCAL_DISK]
#   node.sh afresh ray start ...
#   node.sh guard_launches
set -euo pipefail
checkout="$(cd "$(dirname "$0")/../.." && pwd)"
own="$HOME/.mmt-grid"

# `ray stop` ends every Ray that this login may end, whoever started it.
refuse_other_ray() {
  local pid
  for pid in $(pgrep -x raylet || true; pgrep -x gcs_server); do
    if kill -0 "$pid" 2> /dev/null && [[ -e /proc/$pid/exe ]] &&
      ! grep -qzxF "MMT_RAY_OF=$own" "/proc/$pid/environ" &&
      [[ $(readlink "/proc/$pid/exe") != "$(readlink -f "$own")"/* ]]; then
      echo "$(hostname) runs another Ray (process $pid), which this recipe would stop." \
        "End it first, or use it with --address." >&2
      exit 1
    fi
  done
}

install() {
  local role=$1 shared=$2 device=$3
  refuse_other_ray
  # A worker's output goes into a log on the head, which progress bars would flood.
  UV_NO_PROGRESS=1 "${PYTHON:-python3}" "$checkout/install.py" "$own/venv" --extra cluster
  local python
  python="$("$own/venv/bin/python" -V)"
  if [[ $role == head ]]; then
    mkdir -p "$shared"/{data,results,cache,mine}
    echo "$python" > "$shared/python.txt"
  elif [[ $python != "$(< "$shared/python.txt")" ]]; then
    echo "$(hostname) has $python, and Ray needs the head's $(< "$shared/python.txt")." \
      "Delete $own/venv there, and export PYTHON in its ~/.bashrc." >&2
    exit 1
  fi
  # Every shell reads this, so it must not touch the shared folder, whose server may be gone.
  cat > "$own/environment" <<END
export PATH="$own/venv/bin:\$PATH"
export MMT_OUT="$shared/results" MMT_CACHE="$shared/cache" MMT_DEVICE=$device
export HF_HUB_CACHE="$shared/cache/huggingface" TORCH_HOME="$shared/cache/torch"  # fetched once
export RAY_worker_niceness=0  # at Ray's 15, other work starves the trials
export RAY_ADDRESS=auto MLFLOW_TRACKING_URI=http://127.0.0.1:5000
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=off
export MLFLOW_DISABLE_TELEMETRY=true MLFLOW_MODEL_CATALOG_URI= MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false
export MMT_UPLOADS="$shared/data"  # the default of --data, whenever it holds anything
END
  grep -qsF .mmt-grid/environment ~/.bashrc || echo 'source ~/.mmt-grid/environment' >> ~/.bashrc
}

serve_mlflow() {
  source "$own/environment"
  local store="${1:-/var/tmp/mmt-grid-$USER}"  # SQLite needs a local disk, and a home may not be one
  mkdir -p "$store"
  # The lock is held for as long as a server runs, so a second `ray up` starts no second one.
  if flock --nonblock "$store/lock" true; then
    # MLflow refuses a database that another of its versions wrote.
    flock "$store/lock" python -m grid.tracking "$store/mlflow.db"
    setsid nohup flock --wait 5 "$store/lock" mlflow server --host 127.0.0.1 --port 5000 \
      --workers 1 --backend-store-uri "sqlite:///$store/mlflow.db" \
      --artifacts-destination "$store/artifacts" >> "$store/log" 2>&1 < /dev/null &
  fi
  for _ in {1..90}; do
    sleep 2
    if flock --nonblock "$store/lock" true; then break; fi  # the server has ended
    if (: < /dev/tcp/127.0.0.1/5000) 2> /dev/null; then return; fi
  done
  echo "MLflow's server did not start. $store/log ends with:" >&2
  tail -n 20 "$store/log" >&2
  exit 1
}

afresh() {
  source "$own/environment"
  unset RAY_ADDRESS
  read -r _ _ address _ <<< "$SSH_CONNECTION"  # the one by which Ray knows this node
  ulimit -n "$(ulimit -Hn)"
  refuse_other_ray
  ray stop
  MMT_RAY_OF=$own "$@" --node-ip-address="$address"
}

# For a cloud, where each worker costs money. Run it on the head, once Ray has started.
guard_launches() {
  source "$own/environment"
  if [[ ${RAY_enable_autoscaler_v2:-} != 1 ]]; then
    echo "Ray's first autoscaler would launch failing workers for ever." \
      "Unset RAY_UP_enable_autoscaler_v2, and run \`ray up\` again." >&2
    ray stop
    exit 1
  fi
  setsid nohup python -m grid.launch.launch_guard "${RAY_TMPDIR:-${TMPDIR:-/tmp}}/ray/session_latest" \
    > "$own/guard.log" 2>&1 < /dev/null &
  sleep 2  # to let it leave this terminal, or fail
  kill -0 $! 2> /dev/null || { cat "$own/guard.log" >&2; exit 1; }
}

"$@"
