// Pays and refunds through the types that openapi-typescript has just generated. The Rust test checks the ledger.

import assert from "node:assert/strict";
import createClient from "openapi-fetch";
import type { paths } from "./payonce.mjs";

const client = createClient<paths>({
  baseUrl: process.env.PAYONCE_URL,
  headers: { Authorization: `Bearer ${process.env.PAYONCE_KEY}` },
});

const createPayment = (amount: number) =>
  client.POST("/v1/payments", {
    params: { header: { "Idempotency-Key": "order-1", Prefer: "wait=30" } },
    body: { amount, currency: "USD", payment_method: "card_typescript" },
  });

const { data: payment, response } = await createPayment(1999);
assert(payment);
assert.deepEqual([response.status, payment.status], [201, "succeeded"]);
assert.equal((await createPayment(1999)).data?.id, payment.id);
assert.equal((await createPayment(2000)).error?.code, "idempotency_key_reused");

const path = { id: payment.id };
const refund = await client.POST("/v1/payments/{id}/refunds", {
  params: { path, header: { "Idempotency-Key": "return-1", Prefer: "wait=30" } },
  body: { amount: 500 },
});
assert.equal(refund.data?.status, "succeeded");
assert.equal((await client.GET("/v1/payments/{id}", { params: { path } })).data?.amount_refunded, 500);

// @ts-expect-error The generated types require an Idempotency-Key header.
export const createRefundWithoutKey = () => client.POST("/v1/payments/{id}/refunds", { params: { path }, body: {} });
