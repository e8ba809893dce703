"""Validates the Stripe simulator with Stripe's SDK. The Rust test that runs this checks the ledger.

stripe_sdk.py drive BASE_URL API_KEY
stripe_sdk.py verify WEBHOOK_SECRET '[[signature, body], ...]'
"""

import json
import sys
from unittest import TestCase

import stripe

test_case = TestCase()


def exercise_api(base_url: str, api_key: str) -> None:
    stripe.enable_telemetry = False
    stripe.api_base = base_url
    stripe.api_key = api_key

    def create_intent(key: str, amount: int, card: str = "card_1", *, authorize_only: bool = False):
        return stripe.PaymentIntent.create(
            idempotency_key=key,
            amount=amount,
            currency="usd",
            payment_method=card,
            capture_method="manual" if authorize_only else "automatic",
            confirm=True,
            off_session=True,
            metadata={"ref": key},
        )

    charge = create_intent("charge", 1000)
    test_case.assertEqual((charge.status, charge.amount_received), ("succeeded", 1000))
    replay = create_intent("charge", 1000)
    test_case.assertEqual(replay.id, charge.id)
    test_case.assertEqual(replay.last_response.headers["Idempotent-Replayed"], "true")
    with test_case.assertRaises(stripe.IdempotencyError):
        create_intent("charge", 1001)

    with test_case.assertRaises(stripe.CardError) as declined:
        create_intent("decline", 1000, "card_stolen")
    error = declined.exception.error
    test_case.assertEqual(error.decline_code, "stolen_card")
    test_case.assertEqual(error.advice_code, "do_not_try_again")

    captured = create_intent("capture", 2000, authorize_only=True).capture(amount_to_capture=1500)
    test_case.assertEqual((captured.status, captured.amount_received), ("succeeded", 1500))
    test_case.assertEqual(create_intent("cancel", 3000, authorize_only=True).cancel().status, "canceled")

    first = stripe.Refund.create(payment_intent=charge.id, amount=400)
    stripe.Refund.create(payment_intent=charge.id)
    with test_case.assertRaises(stripe.InvalidRequestError):
        stripe.Refund.create(payment_intent=charge.id)
    test_case.assertEqual(stripe.Refund.retrieve(first.id).status, "succeeded")
    refunds = stripe.Refund.list(payment_intent=charge.id, limit=1).auto_paging_iter()
    test_case.assertEqual([refund.amount for refund in refunds], [600, 400])

    found = stripe.PaymentIntent.search(query="metadata['ref']:'charge'")
    test_case.assertEqual([intent.id for intent in found], [charge.id])


def verify_webhooks(secret: str, webhooks: str) -> None:
    for signature, body in json.loads(webhooks):
        print(stripe.Webhook.construct_event(body, signature, secret).type)
        with test_case.assertRaises(stripe.SignatureVerificationError):
            stripe.Webhook.construct_event(body + " ", signature, secret)


if __name__ == "__main__":
    {"drive": exercise_api, "verify": verify_webhooks}[sys.argv[1]](*sys.argv[2:])
