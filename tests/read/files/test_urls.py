"""Inputs on a web server, which here is one of the test's own on the loopback address."""

import http.server
import threading

import pytest
from distributed import LocalCluster
from support import analyze_text, essence, files_of
from test_saved_forms import zipped

import xlalog
from xlalog.read.files import remote, workers

DUMP = files_of("batch-shape-2.9")["graphs.txt.0"]
INDEX = b'<a href="graphs.txt.0">dump</a>'
FILES = {"/logs/graphs.txt.0": DUMP, "/run.zip": zipped({"dump": DUMP}), "/logs": INDEX}


class Handler(http.server.BaseHTTPRequestHandler):
    """Answers with each of the server's `troubles` first: a status, or "drop" for half a file."""

    def do_HEAD(self):
        self.server.requests.append(self.command)
        troubles, data = self.server.troubles, FILES.get(self.path.partition("?")[0].rstrip("/"))
        status = troubles.pop(0) if troubles and troubles[0] != "drop" else 200 if data else 404
        self.send_response(status)
        self.send_header("Content-Length", str(len(data) if status == 200 else 0))
        self.send_header("Content-Type", "text/html" if data is INDEX else "text/plain")
        self.end_headers()
        return data if status == 200 else b""

    def do_GET(self):
        data, troubles = self.do_HEAD(), self.server.troubles
        is_dropped = data and troubles and troubles.pop(0)
        self.wfile.write(data[: len(data) // 2] if is_dropped else data)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(remote, "_PAUSES", (0, 0))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.troubles, server.requests = [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_file_is_fetched_once(server, tmp_path):
    report = xlalog.analyze(f"{server.url}/logs/graphs.txt.0?signature=1")
    assert essence(report) == essence(analyze_text(tmp_path, DUMP))
    assert server.requests == ["HEAD", "GET"]


@pytest.mark.parametrize("path", ["/run.zip", "/logs/", "/logs/graphs.*", "/logs/graphs.txt"])
def test_archives_folders_and_globs(server, tmp_path, path):
    assert essence(xlalog.analyze(server.url + path)) == essence(analyze_text(tmp_path, DUMP))


@pytest.mark.parametrize("troubles", [[503, 503], ["drop"], ["drop", 502]], ids=str)
def test_a_passing_failure_changes_nothing(server, tmp_path, troubles):
    server.troubles += troubles
    report = xlalog.analyze(f"{server.url}/logs/graphs.txt.0")
    assert (essence(report), report.warnings) == (essence(analyze_text(tmp_path, DUMP)), ())
    assert not server.troubles


@pytest.mark.parametrize(
    ("status", "words", "requests"),
    [(403, "answered 403 Forbidden", 2), (503, "answered 503", 6), (404, "does not exist", None)],
)
def test_a_lasting_failure_is_called_what_it_is(server, status, words, requests):
    server.troubles += [status] * 20
    with pytest.raises(xlalog.XlalogError, match=words):
        xlalog.analyze(f"{server.url}/logs/graphs.txt.0")
    assert requests in (None, len(server.requests))


def test_a_cluster_whose_workers_all_leave_is_an_error(tmp_path, monkeypatch):
    (tmp_path / "dump").write_bytes(DUMP)
    monkeypatch.setattr(workers, "_WORKER_WAIT", 1)
    options = {"host": "127.0.0.1", "dashboard_address": None, "processes": False}
    with LocalCluster(n_workers=1, protocol="tcp", **options) as cluster:
        result = workers._result

        def after_they_leave(client, future):
            cluster.scale(0)
            cluster.sync(cluster._correct_state)
            return result(client, future)

        monkeypatch.setattr(workers, "_result", after_they_leave)
        with pytest.raises(xlalog.XlalogError, match="no worker for 1 s"):
            xlalog.analyze(tmp_path / "dump", scheduler=cluster.scheduler_address)
