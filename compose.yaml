# payonce, Postgres and the sandbox vendor, to try on one machine. See docs/deployment.md.
name: payonce

x-payonce: &payonce
  build: .
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  init: true
  restart: unless-stopped

services:
  payonce:
    <<: *payonce
    environment:
      PAYONCE__DATABASE__URL: postgres://payonce:${POSTGRES_PASSWORD:-payonce}@postgres/payonce
      PAYONCE__VENDORS__SANDBOX__KIND: http
      PAYONCE__VENDORS__SANDBOX__BASE_URL: http://sandbox:8081
      PAYONCE__VENDORS__SANDBOX__ALLOW_HTTP: "true"
      PAYONCE__VENDORS__SANDBOX__API_KEY: sandbox
      PAYONCE__VENDORS__SANDBOX__KEY_WINDOW: 23h
      PAYONCE__VENDORS__SANDBOX__LOOKUP: "true"
      PAYONCE__VENDORS__SANDBOX__TIMEOUT: 3s
    ports: ["127.0.0.1:8080:8080"]
    # Shutdown takes up to 5 s for requests, plus the longer of the vendor and webhook timeouts, plus 5 s to record
    # results.
    stop_grace_period: 30s
    depends_on:
      postgres: { condition: service_healthy }
      sandbox: { condition: service_started }

  sandbox:
    <<: *payonce
    command: [sandbox, --listen, "0.0.0.0:8081"]
    ports: ["127.0.0.1:8081:8081"]
    healthcheck: { disable: true }

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: payonce
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-payonce}
    volumes: ["postgres:/var/lib/postgresql/data"]
    restart: unless-stopped
    healthcheck:
      # Uses TCP, because on first start the image runs a temporary server that listens only on the Unix socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, payonce]
      interval: 2s
      retries: 30

volumes:
  postgres:
