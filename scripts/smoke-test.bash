# Helpers shared by the smoke tests try-container and try-install.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
export no_proxy=127.0.0.1

fail() {
    echo "${0##*/}: $*" >&2
    exit 1
}

# wait_for_log PID FILE PATTERN: waits until a line of FILE matches PATTERN, and prints its capture group.
# Fails if PID exits.
wait_for_log() {
    until sed -En "s|.*$3.*|\1|p" "$2" | grep .; do
        kill -0 "$1" 2>/dev/null || fail "process $1 exited: $(cat "$2")"
        sleep 0.1
    done
}

# verify_payment URL APP_KEY SANDBOX_URL: pays and refunds with a dropped charge response, then checks the ledger.
verify_payment() {
    PAYONCE_URL=$1 PAYONCE_KEY=$2 "$root/examples/pay-and-refund.sh" order-1 tok_drop
    curl --silent --fail "$3/sandbox/ledger" | jq --exit-status '[.data[].amount] == [1999, 500]' >/dev/null ||
        fail "the ledger does not contain exactly one charge and one refund"
}
