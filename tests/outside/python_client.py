"""Pays and refunds through a client that openapi-python-client has just generated. The Rust test checks the ledger."""

import os
from unittest import TestCase

from payonce_client import AuthenticatedClient, models
from payonce_client.api.events import list_events
from payonce_client.api.payments import create_payment, list_payments, read_payment
from payonce_client.api.refunds import create_refund

test_case = TestCase()
client = AuthenticatedClient(os.environ["PAYONCE_URL"], os.environ["PAYONCE_KEY"])


def submit_payment(amount: int):
    body = models.NewPayment(amount=amount, currency="USD", payment_method="card_python")
    return create_payment.sync_detailed(client=client, body=body, idempotency_key="order-1", prefer="wait=30")


created = submit_payment(1999)
payment = created.parsed
test_case.assertEqual((created.status_code, payment.status), (201, models.OperationStatus.SUCCEEDED))
replay = submit_payment(1999)
test_case.assertEqual((replay.status_code, replay.parsed.id), (200, payment.id))
test_case.assertEqual(submit_payment(2000).parsed.code, models.ErrorCode.IDEMPOTENCY_KEY_REUSED)

refund = create_refund.sync(
    payment.id, client=client, body=models.NewFollowUp(amount=500), idempotency_key="return-1", prefer="wait=30"
)
test_case.assertEqual(refund.status, models.OperationStatus.SUCCEEDED)

payment = read_payment.sync(payment.id, client=client)
test_case.assertEqual(payment.amount_refunded, 500)
test_case.assertEqual(list_payments.sync(client=client).data, [payment])
event_data_types = [type(event.data) for event in list_events.sync(client=client).data]
test_case.assertEqual(event_data_types, [models.Payment, models.FollowUp])
