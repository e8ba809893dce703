"""Serves localstripe on a free loopback port, which it prints, with a shim for what localstripe lacks.

localstripe's own command listens on all interfaces and keeps its data in a shared file, so it is not used.
"""

import socket
from collections.abc import Awaitable, Callable

from aiohttp import web
from localstripe import resources, server

UNKNOWN_PARAMETERS = ("automatic_payment_methods", "description", "off_session")


@web.middleware
async def drop_unknown_parameters(
    request: web.Request,
    handler: Callable[[web.Request], Awaitable[web.StreamResponse]],
) -> web.StreamResponse:
    if request.method == "POST" and request.path.startswith("/v1/payment_intents"):
        # aiohttp caches the body, so the handler reads the filtered form instead of the original.
        pairs = (await request.read()).split(b"&")
        kept = [p for p in pairs if not p.decode().startswith(UNKNOWN_PARAMETERS)]
        request._read_bytes = b"&".join(kept)
    return await handler(request)


def get_amount_received(intent: resources.PaymentIntent) -> int:
    if intent.status != "succeeded":
        return 0
    # localstripe records the remainder of a partial capture as a refund with no payment intent.
    refunds = intent.latest_charge.refunds._list
    return intent.amount - sum(r.amount for r in refunds if r.payment_intent is None)


def get_amount_capturable(intent: resources.PaymentIntent) -> int:
    return intent.amount if intent.status == "requires_capture" else 0


def main() -> None:
    resources.Store.dump_to_disk = lambda _store: None
    resources.PaymentIntent.amount_received = property(get_amount_received)
    resources.PaymentIntent.amount_capturable = property(get_amount_capturable)
    server.app.middlewares.insert(0, drop_unknown_parameters)
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    web.run_app(server.app, sock=listener, print=None)


if __name__ == "__main__":
    main()
