"""A computer made of namespaces. It shares the machine's programs and /tmp, but no network, process or mount."""

import ctypes
import http.client
import os
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

from tests.e2e.harness import machine
from tests.e2e.harness.shell import CommandFailed, eventually, run

JOIN_CGROUPS = 'for tasks in $1; do echo 0 > "$tasks" || exit; done; shift; exec "$@"'
NAMESPACES = ["--net", "--mount", "--uts", "--ipc", "--pid", "--cgroup"]


class Host:
    def __init__(self, name):
        self.name = name
        self.folder = machine.STATE / name
        self.folder.mkdir(exist_ok=True)
        self.pid = None
        self._daemons = []

    def power_on(self, script):
        """Makes the namespaces, and runs a shell script in them."""
        groups = {controllers: group / self.name for controllers, group in machine.cgroups().items()}
        for group in groups.values():
            machine.make_cgroup(group)
        # Each host sees only its own control groups, or every kubelet would find the others' containers.
        mounts = ["umount --lazy /sys/fs/cgroup"]
        if "" in groups:
            mounts += ["mount -t cgroup2 cgroup2 /sys/fs/cgroup", "mkdir /sys/fs/cgroup/host"]
            mounts += ["echo 0 > /sys/fs/cgroup/host/cgroup.procs"]
            self._tasks = ["/sys/fs/cgroup/host/cgroup.procs"]
        else:
            folders = {controllers: f"/sys/fs/cgroup/{controllers.removeprefix('name=')}" for controllers in groups}
            mounts += ["mount -t tmpfs tmpfs /sys/fs/cgroup"]
            mounts += [f"mkdir {folder}; mount -t cgroup -o {it} cgroup {folder}" for it, folder in folders.items()]
            self._tasks = [f"{folder}/cgroup.procs" for folder in folders.values()]
        # As the first process, bash reaps orphans while it waits for `cat`, and `cat` ends when we do.
        init = "\n".join(["set -e", *mounts, f"hostname {self.name}", "ip link set lo up", script, "echo up; cat; :"])
        tasks = " ".join(str(group / "cgroup.procs") for group in groups.values())
        self._init = subprocess.Popen(
            [
                *("sh", "-c", JOIN_CGROUPS, "sh", tasks),
                *("unshare", *NAMESPACES, "--fork", "--kill-child", "--mount-proc", "bash", "-c", init),
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=self.folder,
            text=True,
            start_new_session=True,
        )
        if (said := self._init.stdout.readline()) != "up\n":
            raise AssertionError(f"{self.name} did not boot: {said}{self._init.communicate()[0]}")
        self.pid = _child_of(self._init)
        if "" in groups:  # Version 2 hands controllers only to the children of a group with no process.
            (groups[""] / "host/cgroup.procs").write_text(str(self._init.pid))

    def power_off(self):
        """Ends every process at once, as pulling the plug would."""
        if self.pid is None:
            return
        os.kill(self.pid, signal.SIGKILL)
        self.pid = None
        for daemon in self._daemons:
            daemon.wait()
        self._daemons.clear()
        self._init.communicate()
        for group in machine.cgroups().values():
            machine.remove_cgroup(group / self.name)

    def command(self, *words):
        """What to give to subprocess.Popen, to run a command on this host."""
        return ["nsenter", f"--target={self.pid}", *NAMESPACES, *map(str, words)]

    def run(self, *command, **options):
        __tracebackhide__ = True
        return run(*self.command(*command), **options)

    def sh(self, script, **options):
        __tracebackhide__ = True
        return self.run("sh", "-ec", script, **options)

    def start(self, log_name, *command, **options):
        """Starts a program in the background. It ends with the host at the latest."""
        command = self.command("sh", "-c", JOIN_CGROUPS, "sh", " ".join(self._tasks), *command)
        self._daemons.append(Daemon(command, self.folder / f"{log_name}.log", **options))
        return self._daemons[-1]

    def path(self, path):
        """A pathlib.Path, for this process, to a file as the host sees it."""
        return Path(f"/proc/{self.pid}/root", str(path).lstrip("/"))

    def write(self, path, content):
        """In place, as `cp` does, making folders as needed."""
        self.path(path).parent.mkdir(parents=True, exist_ok=True)
        self.path(path).write_bytes(content.encode() if isinstance(content, str) else content)

    @contextmanager
    def network(self):
        """Puts this thread, and the threads and processes that it starts meanwhile, on the host's network."""
        with Path("/proc/thread-self/ns/net").open() as before, Path(f"/proc/{self.pid}/ns/net").open() as ours:
            _enter(ours)
            try:
                yield
            finally:
                _enter(before)

    def get(self, url, timeout=5):
        """The body of an HTTP page, fetched from this host. An OSError unless the status is 200."""
        parts = urlsplit(url)
        connection = http.client.HTTPConnection(parts.netloc, timeout=timeout)
        try:
            with self.network():
                connection.connect()
            connection.request("GET", url.partition(parts.netloc)[2] or "/")
            response = connection.getresponse()
            body = response.read().decode()
        except http.client.HTTPException as error:
            raise OSError(f"{url} on {self.name}: {error!r}") from error
        finally:
            connection.close()
        if response.status != 200:
            raise OSError(f"{url} on {self.name}: {response.status} {body}")
        return body


class Daemon:
    def __init__(self, command, log, **options):
        self._log = log
        with log.open("ab") as output:
            self._start = output.tell()
            self._nsenter = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True, **options
            )

    @property
    def pid(self):
        """As the machine sees it."""
        return eventually(lambda: _child_of(self._nsenter), every=0.005, timeout=10)

    @property
    def running(self):
        return self._nsenter.poll() is None

    def output(self):
        return self._log.read_bytes()[self._start :].decode(errors="replace")

    def check(self):
        """True while it runs. Its end is a failure that `eventually` doesn't wait out."""
        if not self.running:
            ended = subprocess.CompletedProcess(self._nsenter.args, self.wait(), self.output()[-3000:], "")
            raise RuntimeError(CommandFailed(ended))
        return True

    def stop(self, how=signal.SIGTERM):
        """Returns the exit code."""
        if self.running:
            with suppress(ProcessLookupError):
                os.kill(self.pid, how)
        return self.wait()

    @contextmanager
    def suspended(self):
        """nsenter stops itself when its child stops, and continues the child when it is continued."""
        pid, state = self.pid, Path(f"/proc/{self._nsenter.pid}/status")
        os.kill(pid, signal.SIGSTOP)
        try:
            eventually(lambda: "State:\tT" in state.read_text(), "nsenter to stop", every=0.005, timeout=10)
            yield
        finally:
            os.kill(pid, signal.SIGCONT)
            self._nsenter.send_signal(signal.SIGCONT)

    def kill(self):
        return self.stop(signal.SIGKILL)

    def wait(self, timeout=120):
        return self._nsenter.wait(timeout)


def _child_of(process):
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    return int(children[0]) if children else None


def _enter(namespace):
    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), 0):  # os.setns came with Python 3.12
        raise OSError(ctypes.get_errno(), "setns")
