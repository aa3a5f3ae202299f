"""The programs that the soak attaches to. Each can tell how far it has got with its work."""

import signal
import socket
import struct
import subprocess
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
WAITS = ["epoll", "sleep", "poll", "select", "futex", "sigwait", "socket", "semaphore", "masked"]


def eventually(condition, what):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"never happened: {what}")
        time.sleep(0.002)
    return result


def children(pid):
    try:
        return [int(word) for word in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]
    except OSError:
        return []


class Subject:
    """A running program. `pid` is the process to attach to."""

    def __init__(self, folder):
        self.folder, self.started, self.pid = folder, [], None

    def launch(self, command, **options):
        process = subprocess.Popen(command, cwd=self.folder, stdin=subprocess.DEVNULL, **options)
        self.started.append(process)
        return process.pid

    def eintrs(self):
        return 0

    def check(self):
        """Fails unless all of it still runs, and gets on with its work."""

        def progress():
            for process in self.started:
                assert process.poll() is None, f"{process.args} ended with {process.returncode}"
            return self.progress()

        before = progress()
        eventually(lambda: all(map(int.__gt__, progress(), before)), f"progress of {self.pid}")

    def stop(self):
        for process in reversed(self.started):
            process.send_signal(signal.SIGTERM)
            process.wait(60)


class Counting(Subject):
    """A program that keeps counts in a file: of EINTRs, and of each thread's rounds."""

    def __init__(self, folder, command, threads, jobs=()):
        super().__init__(folder)
        self.file, self.threads = folder / "counts", threads
        self.file.unlink(missing_ok=True)
        self.file.write_bytes(bytes(4096))
        self.pid = self.launch([*command, self.file, *jobs])

    def counts(self):
        return struct.unpack_from(f"{1 + self.threads}Q", self.file.read_bytes())

    def eintrs(self):
        return self.counts()[0]

    def progress(self):
        return self.counts()[1:]


class Server(Subject):
    """A server under load, which must answer a request of ours rightly."""

    def __init__(self, folder, request, answer):
        super().__init__(folder)
        self.request, self.answer, self.answers = request, answer, 0
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = listener.getsockname()[1]

    def progress(self):
        try:
            with socket.create_connection(("127.0.0.1", self.port), 60) as connection:
                connection.sendall(self.request)
                assert self.answer in connection.recv(4096)
                self.answers += 1
        except ConnectionRefusedError:
            pass
        return [self.answers]

    def load(self, command):
        self.check()
        self.launch(["nice", *command.split()], stdout=subprocess.DEVNULL)


def redis(folder, _random):
    server = Server(folder, b"PING\r\n", b"+PONG")
    command = f"redis-server --bind 127.0.0.1 --port {server.port} --logfile redis.log --save"
    server.pid = server.launch([*command.split(), ""])
    server.load(f"redis-benchmark -h 127.0.0.1 -p {server.port} -q -l -c 4 -P 16 -r 10000 -d 300 -t set,get")
    return server


def nginx(folder, random):
    server = Server(folder, b"GET / HTTP/1.0\r\n\r\n", b"200 OK")
    kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
    paths = "".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)
    (folder / "nginx.conf").write_text(
        f"daemon off; pid {folder}/nginx.pid; events {{}} http {{ access_log off; {paths}"
        f"server {{ listen 127.0.0.1:{server.port}; location / {{ return 200 hello; }} }} }}"
    )
    master = server.launch(["/usr/sbin/nginx", "-c", folder / "nginx.conf", "-e", folder / "nginx.log"])
    server.load(f"wrk -t1 -c4 -d1h http://127.0.0.1:{server.port}/")
    workers, progress = children(master), server.progress

    def same_workers():
        # The master would hide a worker's crash by starting another.
        assert children(master) == workers, "a worker has died"
        return progress()

    server.progress = same_workers
    server.pid = random.choice([master, *workers, *workers])
    return server


def watchful(folder, jobs):
    return Counting(folder, [folder.parent / "watchful"], len(jobs), jobs)


def one_thread(folder, random):
    return watchful(folder, [random.choice([*WAITS, "spin", "spin", "allocate", "signals", "fork"])])


def threads(folder, random):
    busy = random.sample(["spin", "allocate", "load", "fork", "signals"], 2)
    jobs = random.sample(WAITS, random.randrange(4)) + busy
    random.shuffle(jobs)
    return watchful(folder, jobs)


SUBJECTS = {
    "one-thread": one_thread,
    "threads": threads,
    "redis": redis,
    "nginx": nginx,
    "python": lambda folder, _: Counting(folder, ["/usr/bin/python3", HERE / "busy.py"], 2),
    "java": lambda folder, _: Counting(folder, ["java", "-Xmx32m", "-cp", folder.parent, "Busy"], 2),
    "node": lambda folder, _: Counting(folder, ["node", HERE / "busy.js"], 1),
}
