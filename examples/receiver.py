"""Receives payonce's webhooks: verified, stored once, and applied in the order of `version`.

pip install standardwebhooks
python3 examples/receiver.py 9000 webhook.secret
"""

import sqlite3
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

from standardwebhooks import Webhook, WebhookVerificationError

MAX_BODY_BYTES = 1024 * 1024
SCHEMA = """
CREATE TABLE IF NOT EXISTS events (id TEXT PRIMARY KEY);
CREATE TABLE IF NOT EXISTS operations (id TEXT PRIMARY KEY, status TEXT NOT NULL, version INTEGER NOT NULL);
"""


def store_event(db: sqlite3.Connection, event: dict[str, Any]) -> str:
    """Deduplicates and applies `event` in one transaction."""
    with db:
        if db.execute("INSERT OR IGNORE INTO events VALUES (:id)", event).rowcount == 0:
            return f"{event['id']} was seen before"
        db.execute(
            """INSERT INTO operations VALUES (:id, :status, :version)
               ON CONFLICT (id) DO UPDATE SET status = :status, version = :version WHERE version < :version""",
            event["data"],
        )
        (status,) = db.execute("SELECT status FROM operations WHERE id = :id", event["data"]).fetchone()
        return f"{event['data']['id']} is {status}"


def serve_webhooks(port: int, secret_file: Path, db: sqlite3.Connection) -> None:
    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_POST(self) -> None:
            try:
                length = int(self.headers.get("Content-Length", 0))
                # Verify the signature on the raw body, before parsing it.
                body = self.rfile.read(length if 0 <= length <= MAX_BODY_BYTES else 0)
                event = Webhook(secret_file.read_text().strip()).verify(body, dict(self.headers))
            except (WebhookVerificationError, ValueError):
                self.send_error(400)
                return
            print(store_event(db, event), flush=True)
            # Respond only after the commit: payonce retries until it gets a 2xx.
            self.send_response(204)
            self.end_headers()

    server = HTTPServer(("127.0.0.1", port), Handler)
    print(f"http://127.0.0.1:{server.server_port}/", flush=True)
    server.serve_forever()


if __name__ == "__main__":
    connection = sqlite3.connect("shop.db")
    connection.executescript(SCHEMA)
    serve_webhooks(int(sys.argv[1]), Path(sys.argv[2]), connection)
