"""Restricts schemathesis to loopback URLs, disables long polling, and adds a check of error codes."""

import os
import re
import zlib

import schemathesis

RARELY_VALID_FIELDS = {"vendor", "fallbacks", "return_url", "expires_at"}


@schemathesis.hook
def before_call(ctx, case, kwargs):
    # payonce calls any registered URL, so generated URLs are replaced with RECEIVER_URL.
    if case.path.startswith("/v1/webhook-endpoints"):
        if isinstance(case.body, dict) and isinstance(case.body.get("url"), str):
            case.body["url"] = os.environ["RECEIVER_URL"]
        elif isinstance(case.body, (str, bytes)):
            case.body = []
    if case.headers and re.search("wait", str(case.headers.get("Prefer")), re.IGNORECASE):
        case.headers["Prefer"] = "wait=0"
    # Generated keys repeat and generated vendors are unknown, so validation would reject nearly every create request.
    if case.meta and case.meta.generation.mode.is_positive and "Idempotency-Key" in (case.headers or {}):
        case.headers["Idempotency-Key"] = str(zlib.crc32(ascii(case.body).encode()))
        if isinstance(case.body, dict) and int(case.headers["Idempotency-Key"]) % 4:
            case.body = {name: value for name, value in case.body.items() if name not in RARELY_VALID_FIELDS}


@schemathesis.check
def check_error_code_is_documented(ctx, response, case):
    api = case.operation.schema.raw_schema
    responses = api["paths"][case.path].get(response.request.method.lower(), {}).get("responses", {})
    reference = responses.get(str(response.status_code), {}).get("$ref")
    if reference:
        description = api["components"]["responses"][reference.rsplit("/", 1)[1]]["description"]
        code = response.json()["code"]
        assert f"`{code}`" in description, f"error code {code} is not documented in: {description}"
