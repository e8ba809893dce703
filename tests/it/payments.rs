//! Tests of payment creation, idempotency under concurrent and repeated requests, and listing.

use futures_util::future::join_all;
use serde_json::json;

use crate::harness::{TestApp, TestResponse, get_id, wait_until};

#[tokio::test]
async fn payment_succeeds_and_its_attempt_is_recorded() {
    let test_app = TestApp::new().await;
    let replica = test_app.start_replica().await;
    let fields =
        json!({"currency": " usd", "reference": "trip-1", "metadata": {"seat": "<b>4A"}, "description": "Zürich"});
    let response = TestResponse::fetch(
        replica.app.build_payment_request("card", fields).header("prefer", "respond-async, Wait=30"),
    )
    .await;
    assert_eq!(response.headers["location"], format!("/v1/payments/{}", get_id(&response.json)));
    assert!(response.headers["x-request-id"].to_str().unwrap().starts_with("req_"));

    let payment = response.expect_status(201);
    let expected = json!({
        "object": "payment", "status": "succeeded", "currency": "USD", "amount_captured": 1999, "description": "Zürich",
        "metadata": {"seat": "<b>4A"}, "failure": null, "vendor_transaction_id": test_app.sandbox.entries("card")[0].id,
    });
    expected.as_object().unwrap().iter().for_each(|(name, value)| assert_eq!(&payment[name], value, "{name}"));
    assert_eq!(replica.app.get_operation(&get_id(&payment)).await, payment);
    let [attempt] = &replica.app.list_attempts(&get_id(&payment)).await[..] else {
        panic!("expected exactly one attempt")
    };
    assert_eq!(
        [&attempt["http_status"], &attempt["vendor_key"]],
        [&json!(200), &json!(test_app.list_sends("card")[0].key)]
    );
    test_app.assert_ledger_entry_count("card", 1);
}

#[tokio::test]
async fn concurrent_duplicates_on_two_replicas_create_one_payment() {
    let test_app = TestApp::new().await;
    let replicas = [test_app.start_replica().await, test_app.start_replica().await];
    for card in ["a", "b", "c"] {
        let responses = join_all((0..40).map(|index| {
            TestResponse::fetch(replicas[index % 2].app.build_payment_request(card, json!({"reference": card})))
        }))
        .await;
        assert_eq!(responses.iter().filter(|response| response.status == 201).count(), 1);
        assert_eq!(
            responses
                .iter()
                .filter(|response| response.status == 200 && response.headers["idempotent-replayed"] == "true")
                .count(),
            39
        );
        assert!(responses.iter().all(|response| response.json["id"] == responses[0].json["id"]));
        replicas[0].app.wait_for_final_status(&get_id(&responses[0].json), "succeeded").await;
        assert_eq!(test_app.list_sends(card).len(), 1);
    }
}

#[tokio::test]
async fn replay_ignores_formatting_and_key_reuse_error_names_the_field() {
    let test_app = TestApp::new().await;
    let replica = test_app.start_replica().await;
    let app = &replica.app;
    let payment = app.create_payment("card").await;
    let reformatted_body = "\u{feff}{ \"payment_method\": \"card \",\r\n \"currency\": \"usd\", \"amount\": 1999, \"customer\": null }\r\n";
    let replay = app
        .build_request(reqwest::Method::POST, "/v1/payments")
        .header("idempotency-key", "\"card\"")
        .body(reformatted_body);
    assert_eq!(get_id(&TestResponse::fetch(replay).await.expect_status(200)), payment);

    for (field, value) in [("amount", json!(5)), ("metadata", json!({"a": "b"})), ("capture", json!(false))] {
        let problem = TestResponse::fetch(app.build_payment_request("card", json!({field: value})))
            .await
            .assert_error(422, "idempotency_key_reused");
        assert_eq!(problem["param"], field);
    }
}

#[tokio::test]
async fn replay_takes_precedence_over_expiry_and_vendor_validation() {
    let mut test_app = TestApp::new().await;
    let first = test_app.start_replica().await;
    let created_at =
        first.app.get_operation(&first.app.create_payment("clock").await).await["created_at"].as_str().unwrap().parse();
    let created_at: payonce::domain::Timestamp = created_at.unwrap();
    let fields = json!({"vendor": "acme", "expires_at": (created_at + std::time::Duration::from_secs(3)).to_string()});
    let payment = first.app.create_payment_with("card", fields.clone()).await;
    first.stop().await;

    test_app.settings["vendors"] = json!({"other": test_app.settings["vendors"]["acme"]});
    let second = test_app.start_replica().await;
    wait_until("`expires_at` is in the past", async || {
        let new_request =
            second.app.build_payment_request("fresh", json!({"expires_at": fields["expires_at"], "vendor": "gone"}));
        TestResponse::fetch(new_request).await.json["param"] == "expires_at"
    })
    .await;
    assert_eq!(
        get_id(&TestResponse::fetch(second.app.build_payment_request("card", fields)).await.expect_status(200)),
        payment
    );
}

#[tokio::test]
async fn reference_is_unique_until_its_payment_fails() {
    let test_app = TestApp::new().await;
    let replicas = [test_app.start_replica().await, test_app.start_replica().await];
    let (app, fields) = (&replicas[0].app, json!({"reference": "trip"}));
    app.wait_for_final_status(&app.create_payment_with("tok_decline", fields.clone()).await, "failed").await;

    let responses = join_all((0..20).map(|index| {
        TestResponse::fetch(replicas[index % 2].app.build_payment_request(&format!("card{index}"), fields.clone()))
    }))
    .await;
    let (created, rejected): (Vec<_>, Vec<_>) = responses.into_iter().partition(|response| response.status == 201);
    assert_eq!(created.len(), 1);
    for response in rejected {
        assert_eq!(response.assert_error(409, "duplicate_reference")["payment_id"], created[0].json["id"]);
    }
    app.with_key(&test_app.create_key("app", "other")).create_payment_with("card0", fields).await;
    assert_eq!(app.list("/v1/payments?reference=trip").await.len(), 2);
}

#[tokio::test]
async fn long_poll_returns_when_another_replica_finalizes_the_payment() {
    let test_app = TestApp::new().await;
    let (api, _worker) = (
        test_app.start_replica_with(&["--roles", "api"]).await,
        test_app.start_replica_with(&["--roles", "worker"]).await,
    );
    let response =
        TestResponse::fetch(api.app.build_payment_request("card", json!({})).header("prefer", "wait=30")).await;
    assert_eq!(response.expect_status(201)["status"], "succeeded");
}

#[tokio::test]
async fn long_poll_returns_the_current_state_on_timeout() {
    let test_app = TestApp::new().await;
    let replica = test_app.start_replica().await;
    test_app.set_script("card", &["processing"]);
    let payment = replica.app.create_payment("card").await;
    replica
        .app
        .wait_for_state(&payment, "has a `vendor_transaction_id`", |payment| {
            payment["vendor_transaction_id"].is_string()
        })
        .await;
    let request =
        replica.app.build_request(reqwest::Method::GET, &format!("/v1/payments/{payment}")).header("prefer", "wait=1");
    assert_eq!(TestResponse::fetch(request).await.expect_status(200)["status"], "pending");
}

#[tokio::test]
async fn list_filters_and_paginates_newest_first() {
    let mut test_app = TestApp::new().await;
    test_app.set("vendors.beta", test_app.settings["vendors"]["acme"].clone()).set("default_vendor", "acme");
    let replica = test_app.start_replica().await;
    let app = &replica.app;
    test_app.set_script("slow", &["processing"]);
    test_app.set_script("lost", &["500"; 9]);
    let succeeded = app.create_payment_with("paid", json!({"customer": "cus_1", "reference": "r 1"})).await;
    let declined = app.create_payment_with("tok_decline", json!({"vendor": "Beta", "customer": "cus_1"})).await;
    let (pending, unknown) = (app.create_payment("slow").await, app.create_payment("lost").await);
    let other = app.with_key(&test_app.create_key("app", "other")).create_payment("paid").await;
    let vendor_transaction_id =
        app.wait_for_final_status(&succeeded, "succeeded").await["vendor_transaction_id"].as_str().unwrap().to_owned();
    let created_at =
        app.wait_for_final_status(&declined, "failed").await["created_at"].as_str().unwrap().replace('Z', "+00:00");
    replica.ops.wait_for_exception(&unknown, "retries_exhausted").await;

    let cases = [
        (String::new(), vec![&unknown, &pending, &declined, &succeeded]),
        ("status=Succeeded".into(), vec![&succeeded]),
        ("status=failed".into(), vec![&declined]),
        ("status=pending".into(), vec![&pending]),
        ("status=unknown".into(), vec![&unknown]),
        ("vendor=beta".into(), vec![&declined]),
        ("customer=cus_1".into(), vec![&declined, &succeeded]),
        ("customer=cus_1&status=failed&vendor=beta".into(), vec![&declined]),
        ("reference=r+1".into(), vec![&succeeded]),
        ("reference=r+1&status=failed".into(), vec![]),
        ("idempotency_key=paid".into(), vec![&succeeded]),
        (format!("vendor_transaction_id={vendor_transaction_id}"), vec![&succeeded]),
        (format!("created_after={created_at}"), vec![&unknown, &pending]),
        (format!("created_before={created_at}"), vec![&succeeded]),
        (format!("starting_after={pending}"), vec![&declined, &succeeded]),
    ];
    for (query, expected) in cases {
        let actual: Vec<_> = app.list(&format!("/v1/payments?{query}")).await.iter().map(get_id).collect();
        assert_eq!(actual.iter().collect::<Vec<_>>(), expected, "{query}");
    }
    let page = app.get("/v1/payments?limit=3").await.expect_status(200);
    assert_eq!((page["data"].as_array().unwrap().len(), &page["has_more"]), (3, &json!(true)));
    let ids_of_all_apps: Vec<_> =
        replica.ops.list("/v1/payments?idempotency_key=paid").await.iter().map(get_id).collect();
    assert_eq!(ids_of_all_apps, [other, succeeded]);
}

#[tokio::test]
async fn dequeuing_a_payment_keeps_others_with_the_same_timestamp() {
    let test_app = TestApp::new().await;
    let replica = test_app.start_replica_with(&["--roles", "api"]).await;
    let app = &replica.app;
    let [canceled, remaining] = [app.create_payment("canceled").await, app.create_payment("kept").await];
    test_app.run_sql("UPDATE operations SET created_at = now(); UPDATE queue SET created_at = now(), sort_key = now()");
    app.create_child_operation(&canceled, "cancels", "stop", json!({})).await.expect_status(201);
    assert_eq!(test_app.run_sql("SELECT idempotency_key FROM queue JOIN operations USING (id)"), "kept");
    let _worker = test_app.start_replica().await;
    app.wait_for_final_status(&remaining, "succeeded").await;
}

#[tokio::test]
async fn in_flight_payment_is_listed_as_pending_between_queued_payments() {
    let test_app = TestApp::new().await;
    let replica = test_app.start_replica_with(&["--roles", "api"]).await;
    let app = &replica.app;
    let [first, sent, last] =
        [app.create_payment("first").await, app.create_payment("sent").await, app.create_payment("last").await];
    test_app.run_sql(
        "WITH sent AS (DELETE FROM queue q USING operations o WHERE q.id = o.id AND idempotency_key = 'sent' RETURNING q.id)
         INSERT INTO in_flight_batches SELECT now() + '1 hour', now() + '1 hour', array_agg(id) FROM sent",
    );
    let list_pending_ids = async |extra_query: &str| {
        Vec::from_iter(app.list(&format!("/v1/payments?status=pending{extra_query}")).await.iter().map(get_id))
    };
    assert_eq!(list_pending_ids("").await, [&*last, &sent, &first]);
    assert_eq!(list_pending_ids(&format!("&starting_after={sent}")).await, [first]);
}

#[tokio::test]
async fn filtered_pages_are_full_when_matches_are_sparse() {
    let test_app = TestApp::new().await;
    let replica = test_app.start_replica().await;
    let (app, mut created) = (&replica.app, Vec::new());
    for (index, outcome) in "sssffffffsfsfffffssssssff".char_indices() {
        let (card, status) = if outcome == 's' { ("tok_ok", "succeeded") } else { ("tok_decline", "failed") };
        let payment =
            app.create_payment_with(&format!("order{index}"), json!({"payment_method": card, "customer": "ann"})).await;
        app.wait_for_final_status(&payment, status).await;
        created.push((payment, status));
    }
    for (status, extra_query) in [("succeeded", ""), ("failed", ""), ("succeeded", "&customer=ann")] {
        let expected =
            Vec::from_iter(created.iter().rev().filter(|created| created.1 == status).map(|created| &*created.0));
        let mut cursor = String::new();
        for (index, expected_ids) in expected.chunks(2).enumerate() {
            let page =
                app.get(&format!("/v1/payments?limit=2&status={status}{extra_query}{cursor}")).await.expect_status(200);
            assert_eq!(
                Vec::from_iter(page["data"].as_array().unwrap().iter().map(get_id)),
                expected_ids,
                "{status}{extra_query}"
            );
            assert_eq!(page["has_more"], 2 * (index + 1) < expected.len(), "{status}{extra_query}");
            cursor = format!("&starting_after={}", expected_ids[expected_ids.len() - 1]);
        }
    }
}
