# Merged over the description that the handlers generate. `make openapi` writes the result to openapi.yaml.
info:
  title: payonce
  description: |
    Charges once, whatever fails in between.

    - Use a unique `Idempotency-Key` for each operation, and store it with your own record before you send it.
    - After a timeout or a 5xx, send the same request with the same key.
    - 201 means accepted, not paid, and `unknown` is not `failed`.
    - Amounts are integers in ISO 4217 minor units: 1999 is 19.99 USD.

    Errors are RFC 9457 problem details with a stable `code`. A path that is not listed here gets 404 `not_found`, and a
    method that is not listed gets 405 `method_not_allowed`.

tags:
  - { name: Payments, description: "Charges, and authorizations to capture later." }
  - { name: Refunds, description: "Full and partial refunds of a payment." }
  - { name: Captures, description: Capturing an authorized payment. }
  - { name: Cancels, description: "Releasing an authorization, or canceling unsent payments." }
  - { name: Events, description: "The ordered, gap-free event feed." }
  - { name: Webhooks, description: "The same events, sent to your own URL." }
  - { name: Exceptions, description: Operations that require manual review. }
  - { name: Operations, description: Vendors and alerts. }
  - { name: Health, description: Probes and metrics. Every replica serves them. }

paths:
  /v1/payments/{id}/cancels:
    post:
      requestBody:
        content:
          application/json:
            example: { reason: Out of stock }

webhooks:
  event:
    post:
      tags: [Webhooks]
      summary: An event
      operationId: receive_event
      description: |
        Sent to each webhook endpoint that subscribes to this event type, and signed as in Standard Webhooks. An event may
        arrive twice or out of order: deduplicate by `id`, and keep the copy of an object with the higher
        `version`.
      parameters:
        - name: webhook-id
          in: header
          required: true
          description: The event's id, the same in every delivery of it.
          schema: { type: string }
          example: evt_1801387800000123
        - name: webhook-timestamp
          in: header
          required: true
          description: When this delivery was signed, in Unix seconds. Reject old timestamps to prevent replay attacks.
          schema: { type: integer, format: int64 }
          example: 1801387800
        - name: webhook-signature
          in: header
          required: true
          description: >-
            Space-separated signatures, of which one must match. Each is `v1,` and the base64 of the
            HMAC-SHA256 of `ID.TIMESTAMP.BODY`. The key is the endpoint's secret after `whsec_`, decoded from base64.
          schema: { type: string }
          example: v1,K7mQ2xw0c5fJp1u9ZrT3vYb8nH4sLd6eAoG0iWqXyCE=
        - name: traceparent
          in: header
          description: W3C trace context, if the operation has one.
          schema: { type: string }
        - name: tracestate
          in: header
          description: The `tracestate` of the request that created the operation, truncated to 512 bytes.
          schema: { type: string }
      requestBody:
        required: true
        content:
          application/json:
            schema: { $ref: "#/components/schemas/Event" }
      responses:
        2XX:
          description: The receiver has stored the event.
        default:
          description: Any other response, or a timeout, is retried on `webhooks.schedule`. Redirects are not followed.

components:
  securitySchemes:
    api_key:
      type: http
      scheme: bearer
      description: >-
        A key from `payonce keys create`, or one that `payonce dev` prints. An app creates and reads its own payments,
        an operator reads everything and handles exceptions, and a viewer only reads.

  parameters:
    RequestId:
      name: X-Request-Id
      in: header
      description: Your id for this request. It is logged and returned in the response.
      schema: { type: string }

  headers:
    RequestId:
      description: The request's id in payonce's log. It is generated if the request had none.
      required: true
      schema: { type: string }
      example: req_5c1f0e7a9b3d2468
    Location:
      description: The URL of the object.
      required: true
      schema: { type: string }
      example: /v1/payments/pay_6f1c2a9e4b7d4c0e8a3f5d2b1c9e7a40
    IdempotentReplayed:
      description: The idempotency key was already used, so no new object was created.
      required: true
      schema: { type: string, enum: ["true"] }
    RetryAfter:
      description: Seconds to wait before you send the same request again, with the same key.
      required: true
      schema: { type: integer }
      example: 1
    WwwAuthenticate:
      description: The authentication scheme.
      required: true
      schema: { type: string, enum: [Bearer] }

  schemas:
    Payment:
      example: &payment
        id: pay_6f1c2a9e4b7d4c0e8a3f5d2b1c9e7a40
        object: payment
        status: succeeded
        source: api
        amount: 1999
        currency: USD
        amount_captured: 1999
        amount_refunded: 0
        amount_refundable: 1999
        failure: null
        next_action: null
        payment_method: tok_ok
        customer: null
        reference: order-1042
        description: null
        metadata: {}
        capture: true
        capture_before: null
        priority: normal
        return_url: null
        vendor: acme
        vendor_transaction_id: ch_3PxK2m
        app: shop
        idempotency_key: order-1042
        decided_by: null
        version: 2
        created_at: "2027-01-31T09:29:59.788000Z"
        updated_at: "2027-01-31T09:30:00.000123Z"
        finalized_at: "2027-01-31T09:30:00.000123Z"
        expires_at: "2027-02-01T09:29:59.788000Z"
    FollowUp:
      example:
        id: ref_2b8e0d4c6a1f4e7b9c3d5a0f8e6b1c72
        object: refund
        status: pending
        source: api
        amount: 500
        currency: USD
        payment_id: pay_6f1c2a9e4b7d4c0e8a3f5d2b1c9e7a40
        reason: Returned
        failure: null
        metadata: {}
        vendor: acme
        vendor_transaction_id: null
        app: shop
        idempotency_key: return-77
        decided_by: null
        version: 1
        created_at: "2027-02-03T14:05:00.000000Z"
        updated_at: "2027-02-03T14:05:00.000000Z"
        finalized_at: null
        expires_at: "2027-02-04T14:05:00.000000Z"
    Event:
      example:
        id: evt_1801387800000123
        object: event
        type: payment.succeeded
        timestamp: "2027-01-31T09:30:00.000123Z"
        data: *payment
