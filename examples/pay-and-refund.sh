#!/bin/sh
# Charges 19.99 USD for an order and refunds 5.00. The script is idempotent.
#
#   PAYONCE_URL=http://127.0.0.1:8080 PAYONCE_KEY=... examples/pay-and-refund.sh order-1042 tok_ok
set -eu

order=${1:?missing order id} token=${2:?missing payment method token}

# create_operation PATH KEY BODY. After a timeout or a 5xx, curl sends the same request with the same key.
create_operation() {
    responses=$(curl --silent --show-error --fail-with-body --max-time 40 --retry 5 --retry-connrefused \
        "$PAYONCE_URL$1" --header "Authorization: Bearer $PAYONCE_KEY" \
        --header "Idempotency-Key: $2" --header 'Prefer: wait=30' --json "$3") || {
        echo "$responses" >&2
        return 1
    }
    printf %s "$responses" | jq --slurp last
}

body=$(jq --null-input --arg order "$order" --arg token "$token" \
    '{amount: 1999, currency: "USD", payment_method: $token, reference: $order}')
payment=$(create_operation /v1/payments "$order" "$body")
status=$(printf %s "$payment" | jq --raw-output .status)
echo "payment $status"
# 201 only means accepted. The payment is paid only if its status is `succeeded`.
[ "$status" = succeeded ]

id=$(printf %s "$payment" | jq --raw-output .id)
refund=$(create_operation "/v1/payments/$id/refunds" "$order-return" '{"amount": 500}')
echo "refund $(printf %s "$refund" | jq --raw-output .status)"
