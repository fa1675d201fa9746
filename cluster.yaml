# AWS: a small head, and GPU workers on spot instances that come and go with the work.
# docs/cluster.md says how to use it, what it costs, and what has been tried.
cluster_name: mmt-grid
max_workers: 4
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-east-1
  cache_stopped_nodes: false  # a stopped node's disk would go on costing
  # Who may reach SSH, as [203.0.113.0/24]. Empty: only the address that runs `ray up`.
  ssh_from: []

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # no trial runs here
    max_workers: 0
    node_config:  # a change here replaces the head at the next `ray up`
      InstanceType: m6i.xlarge
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      BlockDeviceMappings:
        - &system
          DeviceName: /dev/sda1
          Ebs: {VolumeSize: 150, VolumeType: gp3, DeleteOnTermination: true}
        - DeviceName: /dev/sdf  # /shared: data and results. It outlives the head, and `ray down`
          Ebs: {VolumeSize: 300, VolumeType: gp3, DeleteOnTermination: false}
      TagSpecifications:
        - {ResourceType: volume, Tags: [{Key: Name, Value: mmt-grid}]}
  gpu:
    resources: {CPU: 8, GPU: 1}
    min_workers: 0
    max_workers: 4
    node_config:
      InstanceType: g6.2xlarge
      ImageId: *image
      InstanceMarketOptions: {MarketType: spot}  # without this line, on demand
      BlockDeviceMappings: [*system]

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

setup_commands: []  # Ray's default would install a nightly build
head_setup_commands:
  - bash ~/mmt-grid/grid/cluster/aws.sh pin-image  # here for --no-restart, below for --restart-only
  - bash ~/mmt-grid/grid/cluster/aws.sh head
  - bash ~/mmt-grid/grid/cluster/node.sh install head /shared cuda
worker_setup_commands:
  - bash ~/mmt-grid/grid/cluster/aws.sh worker
  - bash ~/mmt-grid/grid/cluster/node.sh install worker /shared cuda
head_start_ray_commands:
  - bash ~/mmt-grid/grid/cluster/aws.sh pin-image
  - >-
    bash ~/mmt-grid/grid/cluster/node.sh afresh ray start --head --port=6379 --num-cpus=0
    --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
  - bash ~/mmt-grid/grid/cluster/node.sh guard_launches
  - bash ~/mmt-grid/grid/cluster/node.sh serve_mlflow /shared/mlflow
worker_start_ray_commands:
  - bash ~/mmt-grid/grid/cluster/node.sh afresh ray start --address=$RAY_HEAD_IP:6379
