"""Runs a rank on a test host of its own: rank 0 in this network namespace, rank 1 in a new one, joined by a veth pair.

The link goes silent once a file named "cut" appears, and LINK_RATE, such as 1gbit, slows it.
Start it under `unshare -rn yrun --yoke-local -n2`.
"""

import ctypes
import os
import socket
import subprocess
import sys
import threading
import time

CLONE_NEWNET = 0x40000000


def ip(command):
    return subprocess.run(["ip", *command.split()], capture_output=True, check=False).returncode == 0


def in_background(function, *arguments):
    threading.Thread(target=function, args=arguments, daemon=True).start()


def pump(source, target):
    while data := source.recv(65536):
        target.sendall(data)


def relay(listener, server):
    client = listener.accept()[0]
    in_background(pump, client, server)
    pump(server, client)


def cut_when_told():
    while not os.path.exists("cut"):
        time.sleep(0.02)
    ip("address flush dev host1")


rank = int(os.environ["RANK"])
if rank == 1:
    # PMIx listens on the first host's loopback, so the connection is made before leaving it.
    address = ("127.0.0.1", int(os.environ["PMIX_SERVER_URI4"].rsplit(":", 1)[1]))
    server = socket.create_connection(address)
    assert ctypes.CDLL(None).unshare(CLONE_NEWNET) == 0
    assert ip("link set lo up") and ip(f"link add host1 type veth peer name host0 netns {os.getppid()}")
    in_background(relay, socket.create_server(address), server)
    in_background(cut_when_told)
while not ip(f"address add 10.99.0.{rank + 1}/24 dev host{rank}"):
    time.sleep(0.02)
assert ip(f"link set host{rank} up")
if rate := os.environ.get("LINK_RATE"):
    subprocess.run(f"tc qdisc add dev host{rank} root tbf rate {rate} burst 256k latency 50ms".split(), check=True)
# A file system of its own, where UCX looks for interfaces.
script = 'mount -t sysfs sysfs /sys; until grep -q up /sys/class/net/$0/operstate; do sleep 0.02; done; exec "$@"'
command = ["unshare", "-m", "sh", "-c", script, f"host{rank}", *sys.argv[1:]]
sys.exit(subprocess.run(command, env=os.environ | {"UCX_NET_DEVICES": f"host{rank}"}, check=False).returncode)
