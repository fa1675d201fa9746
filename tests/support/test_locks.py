"""The kind of lock. An NFS server shows its clients' locks as record locks, as `lockf` takes."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from mmt.support.locks import is_held, locked

CLIENT = """
import fcntl, sys
file = open(sys.argv[1], "a")
try:
    fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
except OSError:
    sys.exit(print("refused"))
print("taken", flush=True)
sys.stdin.read()
"""


def client(path):
    pipe = subprocess.PIPE
    return subprocess.Popen(
        [sys.executable, "-S", "-c", CLIENT, path], stdin=pipe, stdout=pipe, text=True
    )


def take(path):
    with locked(path):
        pass


def test_a_record_lock_is_kept_out_even_after_the_holder_has_asked(tmp_path):
    with locked(path := tmp_path / "lock"):
        assert is_held(path)  # closing that file would drop a lock that belonged to the process
        assert client(path).communicate()[0] == "refused\n"
    assert not is_held(path) and client(path).communicate()[0] == "taken\n"


@pytest.mark.parametrize("holder", ["a record lock that dies", "another thread"])
def test_it_waits_for(holder, tmp_path):
    path = tmp_path / "lock"
    with ThreadPoolExecutor() as pool:
        with locked(path) if holder == "another thread" else client(path) as other:
            assert other is None or other.stdout.readline() == "taken\n"
            taking = pool.submit(take, path)
            assert not wait([taking], timeout=0.1).done and is_held(path)
            if other:
                other.kill()
        taking.result(timeout=30)
