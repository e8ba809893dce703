"""Charges an order once, even if this program crashes at any point and is rerun.

PAYONCE_URL=http://127.0.0.1:8080 PAYONCE_KEY=... python3 examples/checkout.py order-1042 1999 tok_ok
"""

import json
import os
import sqlite3
import sys
import time
import uuid
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.request import Request, urlopen

SCHEMA = """
CREATE TABLE IF NOT EXISTS charges (
    key TEXT PRIMARY KEY, order_id TEXT NOT NULL, request TEXT NOT NULL, status TEXT NOT NULL DEFAULT 'pending'
);
CREATE UNIQUE INDEX IF NOT EXISTS one_live_charge ON charges (order_id) WHERE status <> 'failed';
"""


def charge_order(db: sqlite3.Connection, order: str, amount: int, token: str) -> str:
    request = json.dumps({"amount": amount, "currency": "USD", "payment_method": token, "reference": order})
    # Commit the key and the request before sending. An order whose charge has not failed reuses its stored ones.
    with db:
        db.execute(
            "INSERT OR IGNORE INTO charges (key, order_id, request) VALUES (?, ?, ?)",
            (str(uuid.uuid4()), order, request),
        )
        key, request = db.execute(
            "SELECT key, request FROM charges WHERE order_id = ? AND status <> 'failed'", (order,)
        ).fetchone()
    status = send_payment(key, request)
    with db:
        db.execute("UPDATE charges SET status = ? WHERE key = ? AND status <> 'failed'", (status, key))
    return status


def send_payment(key: str, body: str) -> str:
    """Returns the payment's status. Only `succeeded` is paid, and only `failed` allows a new key."""
    headers = {
        "Authorization": f"Bearer {os.environ['PAYONCE_KEY']}",
        "Content-Type": "application/json",
        "Idempotency-Key": key,
        "Prefer": "wait=30",
    }
    request = Request(f"{os.environ['PAYONCE_URL']}/v1/payments", body.encode(), headers)
    for delay_seconds in (1, 2, 4, 8, 16):
        try:
            with urlopen(request, timeout=40) as response:
                return str(json.load(response)["status"])
        except HTTPError as error:
            if error.code < 500 and error.code not in (408, 429):
                problem = json.load(error)
                print(problem["detail"], file=sys.stderr)
                # A replay is never invalid, so no payment has this key. Other errors do not rule out a prior success.
                return "failed" if problem["code"] == "invalid_request" else "unknown"
        except (OSError, HTTPException):
            pass  # The request may have been accepted, so the retry uses the same key.
        time.sleep(delay_seconds)
    return "unknown"


if __name__ == "__main__":
    connection = sqlite3.connect("shop.db")
    connection.executescript(SCHEMA)
    print(charge_order(connection, order=sys.argv[1], amount=int(sys.argv[2]), token=sys.argv[3]))
