"""As much of a W&B server as the real client and agent need, on loopback; and offline runs."""

import gzip
import itertools
import json
import re
import struct
import threading
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import yaml

PROJECT = {"id": "project", "name": "hotloop", "entity": {"id": "entity", "name": "tester"}}
VIEWER = {"id": "user", "entity": "tester", "username": "tester", "name": "tester", "flags": "{}"}


@dataclass
class LoggedRun:
    about: dict = field(default_factory=dict)
    config: dict = field(default_factory=dict)
    history: list = field(default_factory=list)
    summary: dict = field(default_factory=dict)
    files: list = field(default_factory=list)
    exit_code: int | None = None
    preempting: bool = False

    def column(self, name):
        return {row["_step"]: row[name] for row in self.history if name in row}


class Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.runs = defaultdict(LoggedRun)
        self.requests = 0
        self.failing = ""  # requests whose path holds this get an error
        self.trials = None  # how many of a sweep's to hand out
        self._sweep, self._queue = "", []

    @property
    def environment(self):
        return {"WANDB_BASE_URL": self.url, "WANDB_API_KEY": "k" * 40, "no_proxy": "*"}

    def graphql(self, query, variables):
        operation = re.search(r"(?:query|mutation)\s+(\w+)", query)[1]
        if "Viewer" in operation:
            return {"viewer": VIEWER | {"teams": {"edges": []}, "apiKeys": {"edges": []}}}
        return getattr(self, f"_{operation}", lambda _: {})(variables)

    def stream(self, name, message):
        run = self.runs[name]
        files = message.get("files") or {}
        if lines := files.get("wandb-history.jsonl"):
            run.history[lines["offset"] :] = map(json.loads, lines["content"])
        if lines := files.get("wandb-summary.json"):
            run.summary = json.loads(lines["content"][-1])
        run.preempting |= bool(message.get("preempting"))
        if message.get("complete"):
            run.exit_code = message.get("exitcode", 0)
        return {"exitcode": None, "limits": {}}

    def _UpsertBucket(self, variables):
        name = variables.get("name") or variables["id"]
        run = self.runs[name]
        run.about |= {key: value for key, value in variables.items() if value is not None}
        run.config |= {k: v["value"] for k, v in json.loads(variables["config"] or "{}").items()}
        bucket = {"id": name, "name": name, "displayName": run.about.get("displayName")}
        bucket |= {"config": run.about.get("config"), "project": PROJECT}
        return {"upsertBucket": {"bucket": bucket | {"historyLineCount": len(run.history)}}}

    def _RunResumeStatus(self, variables):
        bucket, name = None, variables["name"]
        if run := self.runs.get(name):
            bucket = {
                "id": name,
                "name": name,
                "config": run.about.get("config", "{}"),
                "summaryMetrics": json.dumps(run.summary),
                "historyLineCount": len(run.history),
                "historyTail": json.dumps([json.dumps(row) for row in run.history[-1:]]),
                "eventsLineCount": 0,
                "eventsTail": "[]",
                "logLineCount": 0,
                "wandbConfig": '{"t": 1}',
            }
        return {"model": PROJECT | {"bucket": bucket}}

    def _CreateRunFiles(self, variables):
        self.runs[variables["run"]].files += variables["files"]
        files = [{"name": name, "uploadUrl": f"{self.url}/upload"} for name in variables["files"]]
        return {"createRunFiles": {"runID": variables["run"], "uploadHeaders": [], "files": files}}

    def _UpsertSweep(self, variables):
        """The trials are a grid, in which a range counts as its lower end."""
        self._sweep = variables["config"]
        config = yaml.safe_load(self._sweep)
        axes = {k: v.get("values") or [v["min"]] for k, v in config["parameters"].items()}
        self._queue = [
            {
                "type": "run",
                "run_id": f"trial{len(self.runs) + number}",
                "program": config["program"],
                "args": {key: {"value": value} for key, value in zip(axes, values, strict=True)},
            }
            for number, values in enumerate(itertools.product(*axes.values()))
        ][: self.trials]
        sweep = {"name": "sweep", "project": PROJECT}
        return {"upsertSweep": {"sweep": sweep, "configValidationWarnings": []}}

    def _SweepWithRuns(self, _):
        sweep = {"id": "sweep", "name": "sweep", "config": self._sweep, "runs": {"edges": []}}
        return {"project": {"sweep": sweep}}

    def _CreateAgent(self, _):
        return {"createAgent": {"agent": {"id": "agent"}}}

    def _Heartbeat(self, variables):
        busy = json.loads(variables["runState"])
        commands = [] if busy else [self._queue.pop(0) if self._queue else {"type": "exit"}]
        return {"agentHeartbeat": {"agent": {"id": "agent"}, "commands": json.dumps(commands)}}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        server.requests += 1
        if self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        status, answer = 200, {}
        if server.failing and server.failing in self.path:
            status = 500
        elif "graphql" in self.path:
            request = json.loads(body)
            answer = {"data": server.graphql(request["query"], request.get("variables") or {})}
        elif "file_stream" in self.path:
            answer = server.stream(self.path.split("/")[-2], json.loads(body))
        content = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_PUT = do_GET = do_POST

    def log_message(self, *_):
        pass


@contextmanager
def serving():
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()


def read_offline(folder):
    """The run that `wandb sync` would make of this folder."""
    from wandb.proto.wandb_internal_pb2 import Record

    def values(items):
        return {
            item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items
        }

    run = LoggedRun()
    (path,) = folder.glob("*.wandb")
    for record in map(Record.FromString, _records(path.read_bytes())):
        match record.WhichOneof("record_type"):
            case "run":
                about = record.run
                run.about = {"name": about.run_id, "displayName": about.display_name}
                run.about |= {"groupName": about.run_group, "jobType": about.job_type}
                run.config |= values(about.config.update)
            case "history":
                run.history.append(values(record.history.item) | {"_step": record.history.step.num})
            case "summary":
                run.summary |= values(record.summary.update)
            case "exit":
                run.exit_code = record.exit.exit_code
    return run


def _records(content, block=32768, header=7):
    """LevelDB's log format: a record is cut into pieces that do not cross a block's end."""
    position, record = header, b""
    while position + header <= len(content):
        if (left := -position % block) < header:
            position += left
        _, length, kind = struct.unpack_from("<IHB", content, position)
        position += header + length
        record += content[position - length : position]
        if kind in (1, 4):  # whole, or the last piece
            yield record
            record = b""
