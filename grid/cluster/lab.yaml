# A lab's own machines. Edit the addresses, the login and /shared, which must be one folder
# that every machine mounts. Then, from the top of the checkout:
#   RAY_UP_enable_autoscaler_v2=0 ray up grid/cluster/lab.yaml
# Without that variable, `ray up` succeeds and never starts a worker.
cluster_name: mmt-grid-lab

provider:
  type: local
  head_ip: HEAD_ADDRESS
  worker_ips: [WORKER_ADDRESS]

auth:
  ssh_user: LOGIN
  ssh_private_key: ~/.ssh/id_ed25519

file_mounts:  # one by one, because Ray would read all of .venv and results to hash them
  ~/mmt-grid/mmt: mmt
  ~/mmt-grid/grid: grid
  ~/mmt-grid/search_spaces: search_spaces
  ~/mmt-grid/pyproject.toml: pyproject.toml
  ~/mmt-grid/requirements.lock: requirements.lock
  ~/mmt-grid/install.py: install.py
  ~/mmt-grid/README.md: README.md
cluster_synced_files: [~/mmt-grid/.git]  # from the head to workers, if it is there
rsync_exclude: [__pycache__]

setup_commands: []
head_setup_commands:  # the last word is the device that trials wait for: cuda or cpu
  - bash ~/mmt-grid/grid/cluster/node.sh install head /shared cuda
worker_setup_commands:
  - bash ~/mmt-grid/grid/cluster/node.sh install worker /shared cuda
head_start_ray_commands:
  - >-
    bash ~/mmt-grid/grid/cluster/node.sh afresh ray start --head --port=6379
    --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
  - bash ~/mmt-grid/grid/cluster/node.sh serve_mlflow
worker_start_ray_commands:
  - bash ~/mmt-grid/grid/cluster/node.sh afresh ray start --address=$RAY_HEAD_IP:6379
