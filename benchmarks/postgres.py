"""Recording 1 KB records into PostgreSQL on loopback, against a folder on the same machine. Both are durable."""

import socket
import threading
import time
from contextlib import closing, contextmanager, suppress

from benchmarks.harness import Row, medians, rate, texts, timed
from benchmarks.recording import fresh, ours, record_batches, record_singly
from ledger import Ledger
from tests.postgres import Server, programs

LATENCY = 0.001


@contextmanager
def far_away(port):
    """Yield the port of a relay that holds each of the server's answers back, which adds LATENCY to a round trip."""

    def forward(source, sink, delay):
        with suppress(OSError), source:
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 20):
                if delay:
                    time.sleep(delay)
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def accept():
        with suppress(OSError):
            while True:
                client, server = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                for way in ((client, server, 0), (server, client, LATENCY)):
                    threading.Thread(target=forward, args=way, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield listener.getsockname()[1]
        listener.shutdown(socket.SHUT_RDWR)


def in_postgres(server, port, folder, record):
    def measure():
        with Ledger.create(server.new_address().replace(f":{server.port}/", f":{port}/"), keys=fresh(folder)) as ledger:
            return timed(lambda: record(ledger))

    return measure


def rows(folder):
    if not programs():
        return
    with closing(Server(wal_file_mib=16)) as server, far_away(server.port) as relay:
        for work, port, write, count, target in (
            ("batches of 1,000", server.port, record_batches, 50_000, 0.4),
            ("one durable call each", server.port, record_singly, 2_000, None),
            ("one durable call each, 1 ms away", relay, record_singly, 300, None),
        ):
            items = texts(count)

            def record(ledger, write=write, items=items):
                write(ledger.run("run"), items)

            remote, local = medians(in_postgres(server, port, folder, record), ours(folder, record))
            yield Row(f"PostgreSQL, {work}", rate(count, remote), f"LMDB: {rate(count, local)}", local / remote, target)
