"""A stand-in for EC2 on loopback, under a real Ray head with its real autoscaler and AWS provider.

A machine is only a record here. `ssh` is a script that runs the autoscaler's commands on this
machine, so a worker whose set-up succeeds joins as a real Ray node.
"""

import json
import os
import shlex
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qsl

import psutil
import yaml

from tests.toys import ROOT

NO_QUOTA = (
    "<Response><Errors><Error><Code>MaxSpotInstanceCountExceeded</Code>"
    "<Message>Max spot instance count exceeded</Message></Error></Errors></Response>"
)
# It drops ssh's options and the login shell around the command, which would change the path.
SSH = """#!/bin/bash
eval "command=${!#}"
exec bash -c "$command" 2>&1
"""
START_HEAD = """
import sys
from grid.launch.offline import import_ray, run_ray_command
import_ray(local=True)
run_ray_command(sys.argv[1:])
"""
# On loopback alone, `ray start` refuses to join a cluster, so this starts the node directly.
START_WORKER = """
import sys
from grid.launch.offline import import_ray
import_ray(local=True)
from ray._private.node import Node
from ray._private.parameter import RayParams
parameters = RayParams(
    gcs_address=sys.argv[1], node_ip_address="127.0.0.1", num_cpus=1, num_gpus=0,
    object_store_memory=2**27, dashboard_agent_listen_port=0,
)
Node(parameters, head=False, shutdown_at_exit=False, spawn_reaper=False)
"""


class FakeEC2(HTTPServer):
    """Answers the four calls that Ray's autoscaler makes. `quota` is a number of workers."""

    def __init__(self, cluster_name):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.quota = 4
        self.launched = 0
        self.refused = 0
        head = {"ray-cluster-name": cluster_name, "ray-node-type": "head"}
        self.machines = {"i-head": head | {"ray-user-node-type": "head"}}  # with their tags

    @property
    def workers(self):
        return len(self.machines) - 1

    def answer(self, request):
        """Return the HTTP status and the body."""
        action, content = request["Action"], ""
        if action == "DescribeInstances":
            content = f"<reservationSet><item>{self._listed(self.machines)}</item></reservationSet>"
        elif action == "RunInstances":
            count = min(int(request["MaxCount"]), self.quota - self.workers)
            if count < 1:
                self.refused += 1
                return 400, NO_QUOTA
            content = self._listed([self._launch(request) for _ in range(count)])
        elif action == "TerminateInstances":
            for name, value in request.items():
                if name.startswith("InstanceId."):
                    self.machines.pop(value, None)
        else:
            assert action == "CreateTags"  # the autoscaler reads these from its own copy
        return 200, f"<{action}Response>{content}</{action}Response>"

    def _launch(self, request):
        self.launched += 1
        machine = f"i-{self.launched}"
        keys = [name for name in request if name.endswith(".Key")]
        self.machines[machine] = {request[key]: request[key[:-3] + "Value"] for key in keys}
        return machine

    def _listed(self, machines):
        items = ""
        for machine in machines:
            tags = "".join(
                f"<item><key>{key}</key><value>{value}</value></item>"
                for key, value in self.machines[machine].items()
            )
            items += (
                f"<item><instanceId>{machine}</instanceId><tagSet>{tags}</tagSet>"
                "<instanceState><name>running</name></instanceState>"
                "<privateIpAddress>127.0.0.1</privateIpAddress></item>"
            )
        return f"<instancesSet>{items}</instancesSet>"


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        form = self.rfile.read(int(self.headers["Content-Length"])).decode()
        status, body = self.server.answer(dict(parse_qsl(form)))
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


class FakeCloud:
    """The cluster of cluster.yaml, with workers of one CPU. `home` needs a short path."""

    def __init__(self, home):
        self.home = home
        self.config = yaml.safe_load((ROOT / "cluster.yaml").read_text())
        self.ec2 = FakeEC2(self.config["cluster_name"])
        threading.Thread(target=self.ec2.serve_forever, daemon=True).start()
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"
        self.environment = {
            "HOME": str(home),
            "PATH": os.pathsep.join([str(home), str(Path(sys.executable).parent), os.defpath]),
            "PYTHONPATH": str(ROOT),
            "RAY_TMPDIR": str(home),
            "RAY_AUTH_TOKEN": "made-up",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # see grid/launch/offline.py
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.ec2.server_port}",
            "AWS_ACCESS_KEY_ID": "made-up",
            "AWS_SECRET_ACCESS_KEY": "made-up",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        (home / "ssh").write_text(SSH)
        (home / "ssh").chmod(0o755)
        (home / ".bashrc").touch()
        (home / ".mmt-grid").mkdir()
        (home / ".mmt-grid/environment").touch()

    def up(self, set_up="true", min_workers=0, max_workers=4):
        """Do what `ray up` does once the head is installed. Each worker runs `set_up`."""
        start_worker = shlex.join([sys.executable, "-c", START_WORKER, self.address])
        self.config |= {"file_mounts": {}, "cluster_synced_files": []}
        self.config["worker_setup_commands"] = [set_up]
        self.config["worker_start_ray_commands"] = [f"{start_worker} > /dev/null"]
        self.config["auth"]["ssh_private_key"] = os.devnull
        worker = self.config["available_node_types"]["gpu"]
        worker |= {"resources": {"CPU": 1}, "min_workers": min_workers, "max_workers": max_workers}
        worker["node_config"]["SubnetIds"] = ["subnet-1"]
        (self.home / "ray_bootstrap_config.yaml").write_text(json.dumps(self.config))
        self.start_head()

    def start_head(self):
        start = [sys.executable, "-c", START_HEAD, "start", "--head", f"--port={self.port}"]
        start += ["--num-cpus=0", "--num-gpus=0", f"--object-store-memory={2**27}"]
        start += ["--include-dashboard=false", "--autoscaling-config=~/ray_bootstrap_config.yaml"]
        (guard,) = (each for each in self.config["head_start_ray_commands"] if "guard" in each)
        guard = guard.replace("~/mmt-grid", '"$PYTHONPATH"')
        from_ray_up = {
            "RAY_enable_autoscaler_v2": "1",
            "RAY_CLOUD_INSTANCE_ID": "i-head",
            "RAY_NODE_TYPE_NAME": "head",
        }
        # None of this user's variables is passed on, so that no real account can be reached.
        environment = self.environment | from_ray_up
        for _ in range(4):  # Ray gives a node 30 s to start, which a busy machine may exceed
            started = subprocess.run(start, env=environment, stdout=subprocess.DEVNULL)
            if started.returncode == 0:
                break
            self.end_processes()
        started.check_returncode()
        subprocess.run(["bash", "-c", guard], env=environment, check=True)

    def end_processes(self):
        """End what was started in this cloud, which is known by its home."""
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("RAY_TMPDIR") == str(self.home):
                    process.kill()

    def close(self):
        self.end_processes()
        self.ec2.shutdown()
        self.ec2.server_close()
