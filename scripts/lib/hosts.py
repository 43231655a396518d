"""Runs each rank on its own test host, which is a network namespace.

A veth pair joins each host to a bridge in the original namespace. Start this script as
on_test_hosts in tests/system/harness.py does. Host 1's link goes silent once a file named "cut"
appears. LINK_RATE, such as 1gbit, is the bandwidth of every link, except that SLOW_HOST's link gets
SLOW_RATE.
"""

import ctypes
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable

CLONE_NEWNET = 0x40000000


def run(command: str) -> None:
    subprocess.run(command.split(), check=True)


def in_background(function: Callable[..., None], *arguments: socket.socket) -> None:
    threading.Thread(target=function, args=arguments, daemon=True).start()


def forward(source: socket.socket, target: socket.socket) -> None:
    while data := source.recv(65536):
        target.sendall(data)


def relay(listener: socket.socket, server: socket.socket) -> None:
    client = listener.accept()[0]
    in_background(forward, client, server)
    forward(server, client)


def cut_when_told() -> None:
    while not os.path.exists("cut"):
        time.sleep(0.02)
    run("ip address flush dev host1")


def limit_bandwidth(device: str) -> None:
    rate = os.environ.get("SLOW_RATE" if os.environ.get("SLOW_HOST") == str(rank) else "LINK_RATE")
    if rate:
        run(f"tc qdisc add dev {device} root tbf rate {rate} burst 256k latency 50ms")


rank = int(os.environ["RANK"])
# PMIx listens on the original namespace's loopback, so this connects before it leaves that
# namespace.
address = ("127.0.0.1", int(os.environ["PMIX_SERVER_URI4"].rsplit(":", 1)[1]))
server = socket.create_connection(address)
run(f"ip link add name port{rank} up master switch type veth peer name host{rank}")
limit_bandwidth(f"port{rank}")
handing_over = subprocess.Popen(
    ["sh", "-c", f"read _; ip link set host{rank} netns {os.getpid()}"], stdin=subprocess.PIPE
)
assert ctypes.CDLL(None).unshare(CLONE_NEWNET) == 0
handing_over.communicate(b"\n")
run("ip link set lo up")
run(f"ip address add 10.99.0.{rank + 1}/24 dev host{rank}")
run(f"ip link set host{rank} up")
limit_bandwidth(f"host{rank}")
in_background(relay, socket.create_server(address), server)
if rank == 1:
    in_background(cut_when_told)
# The rank mounts its own sysfs, because UCX looks for network interfaces there.
script = (
    "mount -t sysfs sysfs /sys; "
    "until grep -q up /sys/class/net/$0/operstate; do sleep 0.02; done; "
    'exec "$@"'
)
command = ["unshare", "-m", "sh", "-ec", script, f"host{rank}", *sys.argv[1:]]
own = {"UCX_TLS": "tcp", "GROUP_RANK": str(rank), "LOCAL_RANK": "0"}
own |= dict.fromkeys(("UCX_NET_DEVICES", "SLURMD_NODENAME"), f"host{rank}")
sys.exit(subprocess.run(command, env=os.environ | own, check=False).returncode)
