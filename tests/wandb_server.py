"""A stand-in for a W&B server, on loopback. It keeps all that it is sent."""

import gzip
import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length") or 0))
        if self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        self.server.received.append((self.path, body))
        answer = {"data": self.server.answer(**json.loads(body))} if self.path == "/graphql" else {}
        content = json.dumps(answer).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_PUT = do_GET = do_POST

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.received = []
        self.views = {}
        Thread(target=self.serve_forever, daemon=True).start()

    def answer(self, query, variables=None, **_):
        variables = variables or {}
        entity = {"id": "e", "name": "team"}
        if "upsertBucket" in query:
            project = {"id": "p", "name": "ddde", "entity": entity}
            run = {
                "id": "r",
                "name": variables.get("name"),
                "displayName": "run",
                "project": project,
            }
            return {"upsertBucket": {"bucket": run | {"config": "{}"}, "inserted": True}}
        if "createRunFiles" in query:
            files = [
                {"name": name, "uploadUrl": f"{self.url}/files/{name}"}
                for name in variables["files"]
            ]
            return {"createRunFiles": {"runID": "r", "uploadHeaders": [], "files": files}}
        if "upsertView" in query:
            key = variables.get("id") or f"view-{len(self.views)}"
            self.views[key] = variables | {"id": key}
            return {"upsertView": {"view": self.views[key], "inserted": "id" not in variables}}
        if "allViews" in query:
            edges = [{"node": view} for view in self.views.values()]
            return {"project": {"allViews": {"edges": edges}}}
        if re.search(r"\bviewer\b", query):
            teams = {"edges": [{"node": entity}]}
            user = {
                "id": "u",
                "entity": "team",
                "username": "user",
                "name": "user",
                "email": "user@example.com",
            }
            return {"viewer": user | {"flags": "{}", "teams": teams, "admin": False}}
        return {}
