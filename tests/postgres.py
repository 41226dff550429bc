"""A PostgreSQL server of the tests' own, on loopback, and what may stand in front of it."""

import contextlib
import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from pathlib import Path


def programs():
    """Return the folder of PostgreSQL's server programs, or None. Debian keeps it off the PATH."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return found and Path(found).resolve().parent


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Server:
    """Its default is asynchronous commits, which the ledger must override."""

    parent = "/var/tmp"  # of its folder: on a real disk, as benchmarks need

    def __init__(self, *settings, wal_file_mib=1, standby_of=None):
        self.folder = Path(tempfile.mkdtemp(prefix="ledger-postgres-", dir=self.parent))
        self.port = free_port()
        self._settings = ["listen_addresses=127.0.0.1", "unix_socket_directories=", "synchronous_commit=off"]
        self._settings += ["wal_recycle=off", *settings]  # so that an erasure has few files to clear
        self._as = {"user": "postgres", "cwd": "/"} if os.geteuid() == 0 else {}  # it refuses to run as root
        self._numbers = itertools.count()
        if self._as:
            shutil.chown(self.folder, "postgres")
        options = ["--no-sync", "-A", "trust", "-U", "ledger", f"--wal-segsize={wal_file_mib}"]
        command = [programs() / "initdb", *options]
        if standby_of:
            command = [programs() / "pg_basebackup", "-NR", "-c", "fast", "-d", standby_of.address(), "-D"]
        subprocess.run([*command, self.folder], check=True, capture_output=True, **self._as)
        self.start()

    def address(self, database="postgres", port=None):
        return f"postgresql://ledger@127.0.0.1:{port or self.port}/{database}"

    def run(self, query, database="postgres"):
        import psycopg

        with psycopg.connect(self.address(database), autocommit=True) as connection:
            cursor = connection.execute(query)
            return cursor.fetchall() if cursor.description else None

    def new_address(self):
        """Return the address of a new, empty schema."""
        schema = f"test{next(self._numbers)}"
        self.run(f"CREATE SCHEMA {schema}")
        return f"{self.address()}?options=-csearch_path%3D{schema}"

    def start(self):
        import psycopg

        options = [f"--{setting}" for setting in self._settings]
        command = [programs() / "postgres", "-D", self.folder, "-p", str(self.port), *options]
        self._process = None
        for _ in range(1200):
            if self._process is None or self._process.poll() is not None:  # a killed server's children may linger
                self._process = subprocess.Popen(command, stderr=subprocess.DEVNULL, **self._as)
            with contextlib.suppress(psycopg.OperationalError):
                return self.run("SELECT")
            time.sleep(0.05)
        raise RuntimeError("PostgreSQL did not start")

    def kill(self):
        """SIGKILL all of its processes, so that what it has not written is lost."""
        self._process.send_signal(signal.SIGSTOP)
        children = subprocess.run(["pgrep", "-P", str(self._process.pid)], capture_output=True).stdout.split()
        for pid in (*map(int, children), self._process.pid):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self._process.wait()

    def close(self):
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()
        shutil.rmtree(self.folder)


def pgbouncer():
    return shutil.which("pgbouncer") or shutil.which("/usr/sbin/pgbouncer")


@contextlib.contextmanager
def pooler(server, mode):
    """Yield the port of a PgBouncer in front of `server`."""
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        (settings := Path(folder, "pgbouncer.ini")).write_text(
            f"[databases]\npostgres = host=127.0.0.1 port={server.port} user=ledger\n[pgbouncer]\nauth_type = any\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\npool_mode = {mode}\n"
        )
        settings.chmod(0o644)
        with subprocess.Popen([pgbouncer(), settings], stderr=subprocess.DEVNULL, **server._as) as process:
            try:
                for _ in range(1200):
                    with contextlib.suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
                        break
                    time.sleep(0.02)
                yield port
            finally:
                process.kill()


class Relay:
    """Passes connections on to a server, and counts round trips. It cuts the next one that sends `cut_at`."""

    def __init__(self, server, *, delivers=False):
        self.cut_at, self.round_trips, self.sent = None, 0, []
        self._server, self._delivers = server, delivers
        self._listener = socket.create_server(("127.0.0.1", 0))
        threading.Thread(target=self._accept, daemon=True).start()

    def new_address(self):
        port = self._listener.getsockname()[1]
        return self._server.new_address().replace(f":{self._server.port}/", f":{port}/") + "&sslmode=disable"

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, server = self._listener.accept()[0], socket.create_connection(("127.0.0.1", self._server.port))
                speaker = [server]
                for ends in ((client, server), (server, client)):
                    threading.Thread(target=self._pass, args=(*ends, client, speaker), daemon=True).start()

    def _pass(self, source, sink, client, speaker):
        with contextlib.suppress(OSError), source:
            while data := source.recv(1 << 16):
                if source is client:
                    self.round_trips += speaker != [client]
                    self.sent.append(data)
                speaker[0] = source
                if self.cut_at and self.cut_at in data:
                    self.cut_at = None
                    source.shutdown(socket.SHUT_RDWR)
                    sink.sendall(data if self._delivers else b"")
                    break
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
