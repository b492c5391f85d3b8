"""Parties, PostgreSQL and nginx as processes of a test's own, all on loopback. Linux only."""

import multiprocessing
import os
import re
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from glob import glob
from pathlib import Path

import psutil

LOOPBACK = "127.0.0.1"
# A party starts in milliseconds as a fork of a process that has done nothing but its imports.
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["secagg.cli.app", "sqlalchemy.dialects.postgresql", "psycopg"])

_PAGE = Path(__file__).parents[2] / "docs/service.md"
_NGINX = """
daemon off; master_process off; pid {folder}/pid; error_log {folder}/log;
events {{ worker_connections 4096; }}
http {{
  access_log off; client_body_buffer_size 1m; proxy_max_temp_file_size 0;
  client_body_temp_path {folder}/body; proxy_temp_path {folder}/proxy;
  fastcgi_temp_path {folder}/a; uwsgi_temp_path {folder}/b; scgi_temp_path {folder}/c;
  {site}
}}
"""


def free_port():
    with socket.create_server((LOOPBACK, 0)) as free:
        return free.getsockname()[1]


def wait_until(condition, seconds=60):
    give_up = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < give_up
        time.sleep(0.02)


def listens(port):
    with socket.socket() as probe:
        return not probe.connect_ex((LOOPBACK, port))


class Party:
    """`job(*arguments)` in a process that can be killed and started again."""

    def __init__(self, job, *arguments):
        self._job, self._arguments = job, arguments

    def __enter__(self):
        self.process = FORKS.Process(target=self._job, args=self._arguments, daemon=True)
        self.process.start()
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.join()

    start, kill = __enter__, __exit__


def command(folder, line):
    """Return a `secagg` command that runs in `folder`, and writes to the file `log` there."""
    return Party(_run_command, folder, line)


def _run_command(folder, line):
    from secagg.cli.app import run

    os.chdir(folder)
    os.environ["XDG_STATE_HOME"] = str(folder)
    log = os.open("log", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    for stream in 1, 2:
        os.dup2(log, stream)
    raise SystemExit(run(line.split()))


def program(name):
    """Find it on the path, or where Debian puts it."""
    places = [os.environ["PATH"], *sorted(glob("/usr/lib/postgresql/*/bin"))[::-1], "/usr/sbin"]
    found = shutil.which(name, path=os.pathsep.join(places))
    return found and Path(found).resolve()


class Postgres:
    """A new server in a temporary folder, from Debian's or conda-forge's build."""

    def __enter__(self):
        if not (initdb := program("initdb")):
            raise SystemExit("install PostgreSQL: apt-get install postgresql, or conda-forge's")
        self._programs, self._folder = initdb.parent, tempfile.mkdtemp()
        self._as = {"cwd": self._folder}
        if os.geteuid() == 0:  # it refuses to run as root
            shutil.chown(self._folder, "nobody")
            self._as["user"] = "nobody"
        password, self.port = os.urandom(16).hex(), free_port()
        Path(self._folder, "password").write_text(password)
        options = "-D data -U secagg -A scram-sha-256 --pwfile password --no-sync"
        subprocess.run([initdb, *options.split()], check=True, capture_output=True, **self._as)
        self.url = f"postgresql://secagg:{password}@{LOOPBACK}:{self.port}/postgres"
        return self.start()

    def __exit__(self, *_):
        self.process.send_signal(2)
        self.process.wait()
        shutil.rmtree(self._folder)

    def start(self):
        options = ["-D", "data", "-h", LOOPBACK, "-p", str(self.port), "-k", ""]
        self.process = subprocess.Popen(
            [self._programs / "postgres", *options], stderr=subprocess.DEVNULL, **self._as
        )
        ready = [self._programs / "pg_isready", "-q", "-h", LOOPBACK, "-p", str(self.port)]
        wait_until(lambda: not subprocess.run(ready).returncode)
        return self

    def kill(self):
        main = psutil.Process(self.process.pid)
        main.suspend()  # so that it starts no more
        for process in (*(children := main.children()), main):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()
        wait_until(lambda: not any(map(_runs, children)))


def _runs(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@contextmanager
def nginx(ports, port=None, certificate=None):
    """Balance over the workers on `ports` as docs/service.md does, and yield the address."""
    if not program("nginx"):
        raise SystemExit("install nginx: apt-get install nginx-light, or conda-forge's")
    port = port or free_port()
    site = re.findall(r"```nginx\n(.*?)```", _PAGE.read_text("utf-8"), re.DOTALL)[0]
    workers = "".join(f"server {LOOPBACK}:{each}; " for each in ports)
    site, listed = re.subn(r"(server [0-9.:]+; )+", workers, site)
    site, listening = re.subn(
        r"listen .*;", f"listen {LOOPBACK}:{port}{' ssl' * bool(certificate)};", site
    )
    assert listed == listening == 1
    if certificate:
        for name, path in zip(("hub.pem", "hub-key.pem"), certificate, strict=True):
            site = site.replace(name, str(path))
    else:
        site = re.sub(r"ssl_.*", "", site)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "conf").write_text(_NGINX.format(folder=folder, site=site))
        arguments = [program("nginx"), "-c", f"{folder}/conf", "-e", f"{folder}/log"]
        with subprocess.Popen(arguments) as process:
            try:
                wait_until(lambda: listens(port))
                yield f"{'https' if certificate else 'http'}://{LOOPBACK}:{port}/sums"
            finally:
                process.kill()
