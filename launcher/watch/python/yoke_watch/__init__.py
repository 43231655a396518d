"""The hook through which the watch sees inside a Python program.

Any program reports the exception that ends it. The first process of a rank to import torch also
gets a sampler thread, and its own children are then left alone.

Until then only built-in modules are imported, as others could hide the script's own of that name.
The hook never raises into the program, and never prints.
"""

import _signal
import _thread
import atexit
import os
import sys

SOCKET_VARIABLE = "YOKE_WATCH"
# The variable is removed once torch is imported. yoke.join_world() reads this to end the watch.
SOCKET_NAME = os.environ.get(SOCKET_VARIABLE, "")
# The watcher sends this signal to the sampler thread alone, so it interrupts no system call.
STACK_SIGNAL = _signal.SIGRTMAX - 3


class Hook:
    """Sits in sys.meta_path to see the import of torch. It finds no module itself."""

    def __init__(self) -> None:
        self.process = os.getpid()
        self.sampling = False
        # The sampler holds this lock while it works.
        self.lock = _thread.allocate_lock()

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name != "torch" or self.sampling or SOCKET_VARIABLE not in os.environ:
            return
        self.sampling = True
        self.process = os.getpid()
        del os.environ[SOCKET_VARIABLE]
        try:
            from .sampler import run

            # The threading module does not list such a thread, and nothing waits for it.
            _thread.start_new_thread(run, (SOCKET_NAME, self.lock, STACK_SIGNAL))
        except Exception:
            return

    def invalidate_caches(self) -> None:
        pass

    def at_exit(self) -> None:
        if os.getpid() != self.process:
            return
        # A thread that is inside PyTorch when the interpreter ends would abort the process.
        self.lock.acquire(timeout=2)
        if not hasattr(sys, "last_value"):
            return
        try:
            from .link import Link
            from .stacks import fatal_exception

            if exception := fatal_exception():
                link = Link(SOCKET_NAME, patience=1)
                link.send({"exception": exception})
                link.receive(1)  # The watcher closes the socket once it knows whose this is.
        except Exception:
            return


def install() -> None:
    hook = Hook()
    # faulthandler restores this disposition at exit, when the default would kill the process.
    _signal.signal(STACK_SIGNAL, _signal.SIG_IGN)
    sys.meta_path.insert(0, hook)
    atexit.register(hook.at_exit)
