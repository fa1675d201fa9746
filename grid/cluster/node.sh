#!/usr/bin/env bash
# What `ray up` runs on each node, on AWS and in a lab.
#   node.sh install head|worker SHARED_FOLDER cuda|cpu
#   node.sh serve_mlflow [FOLDER_ON_A_LOCAL_DISK]
#   node.sh afresh ray start ...
set -euo pipefail
checkout="$(cd "$(dirname "$0")/../.." && pwd)"
own="$HOME/.mmt-grid"

# `ray stop` ends every Ray that this login may end, whoever started it.
refuse_other_ray() {
  local pid
  for pid in $(pgrep -x 'raylet|gcs_server'); do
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
  [[ -d $own/venv ]] || "${PYTHON:-python3}" -m venv "$own/venv"
  local python
  python="$("$own/venv/bin/python" -V)"
  if [[ $role == head ]]; then
    mkdir -p "$shared"/{data,results,cache}
    echo "$python" > "$shared/python.txt"
    "$own/venv/bin/pip" install -q -e "$checkout[cluster]"
    "$own/venv/bin/pip" freeze --exclude mmt-grid > "$shared/versions.txt"
  else
    if [[ $python != "$(< "$shared/python.txt")" ]]; then
      echo "$(hostname) has $python, and Ray needs the head's $(< "$shared/python.txt")." \
        "Delete $own/venv there, and export PYTHON in its ~/.bashrc." >&2
      exit 1
    fi
    "$own/venv/bin/pip" install -q -e "$checkout[cluster]" -c "$shared/versions.txt"
  fi
  cat > "$own/environment" <<END
export PATH="$own/venv/bin:\$PATH"
export MMT_OUT="$shared/results" MMT_CACHE="$shared/cache" MMT_DEVICE=$device
export HF_HUB_CACHE="$shared/cache/huggingface" TORCH_HOME="$shared/cache/torch"  # fetched once
export RAY_worker_niceness=0  # at Ray's 15, other work starves the trials
export RAY_ADDRESS=auto MLFLOW_TRACKING_URI=http://127.0.0.1:5000
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=off
export MLFLOW_DISABLE_TELEMETRY=true MLFLOW_MODEL_CATALOG_URI= MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false
# While this folder is empty, Multi30k's text is downloaded into the shared cache.
if [[ -n "\$(ls -A "$shared/data")" ]]; then export MMT_DATA="$shared/data"; fi
END
  grep -qsF .mmt-grid/environment ~/.bashrc || echo 'source ~/.mmt-grid/environment' >> ~/.bashrc
}

serve_mlflow() {
  source "$own/environment"
  local store="${1:-/var/tmp/mmt-grid-$USER}"  # SQLite needs a local disk, and a home may not be one
  mkdir -p "$store"
  # The lock is held for as long as a server runs, so a second `ray up` starts no second one.
  setsid nohup flock --nonblock "$store/lock" mlflow server --host 127.0.0.1 --port 5000 \
    --workers 1 --backend-store-uri "sqlite:///$store/mlflow.db" \
    --artifacts-destination "$store/artifacts" >> "$store/log" 2>&1 < /dev/null &
  sleep 1  # to let it leave this terminal, which is about to close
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

"$@"
