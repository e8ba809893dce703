openapi: 3.1.0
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
  license:
    name: Apache-2.0
    identifier: Apache-2.0
  version: 0.1.0
paths:
  /healthz:
    get:
      tags:
      - Health
      summary: Liveness
      operationId: check_health
      responses:
        '200':
          description: The process is up.
          content:
            text/plain:
              schema:
                type: string
              example: ok
          headers:
            X-Request-Id:
              $ref: '#/components/headers/RequestId'
      security:
      - {}
    parameters:
    - $ref: '#/components/parameters/RequestId'
  /metrics:
    get:
      tags:
      - Health
      summary: Prometheus metrics
      description: 'Keys: operator, viewer.'
      operationId: read_metrics
      responses:
        '200':
          description: Prometheus's text format.
          content:
            text/plain:
              schema:
                type: string
          headers:
            X-Request-Id:
              $ref: '#/components/headers/RequestId'
        '401':
          $ref: '#/components/responses/Unauthorized'
        '403':
          $ref: '#/components/responses/Forbidden'
        '500':
          $ref: '#/components/responses/InternalError'
        '503':
          $ref: '#/components/responses/OverloadedOrDatabaseUnavailable'
      security:
      - api_key:
        - operator
      - api_key:
        - viewer
    parameters:
    - $ref: '#/components/parameters/RequestId'
  /readyz:
    get:
      tags:
      - Health
      summary: Readiness
      description: Checks that the database accepts writes. Vendors are not checked, because payments are accepted during a vendor outage.
      operationId: check_readiness
      responses:
        '200':
          description: Requests can be served.
          content:
            text/plain:
              schema:
                type: string
              example: ok
          headers:
            X-Request-Id:
              $ref: '#/components/headers/RequestId'
        '503':
          $ref: '#/components/responses/OverloadedOrDatabaseUnavailable'
      security:
      - {}
    parameters:
    - $ref: '#/components/parameters/RequestId'
  /v1/alerts:
    get:
      tags:
      - Operations
      summary: List alerts, newest first
      description: |-
        Operational problems: a vendor outage, rejected vendor credentials, an old backlog or a failing webhook endpoint.

        Keys: operator, viewer.
      operationId: list_alerts
      parameters:
      - name: status
        in: query
        required: false
        schema:
          $ref: '#/components/schemas/OpenOrResolved'
      - name: limit
        in: query
        required: false
        schema:
          type: integer
          format: int32
          default: 10
          maximum: 100
          minimum: 1
      - name: starting_after
        in: query
        description: The id of the last object of the previous page.
        required: false
        schema:
          type: string
      responses:
        '200':
          description: A page of results.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/AlertList'
          headers:
            X-Request-Id:
              $ref: '#/components/headers/RequestId'
        '401':
          $ref: '#/components/responses/Unauthorized'
        '403':
          $ref: '#/components/responses/Forbidden'
        '422':
          $ref: '#/components/responses/InvalidRequest'
        '500':
          $ref: '#/components/responses/InternalError'
        '503':
          $ref: '#/components/responses/OverloadedOrDatabaseUnavailable'
      security:
      - api_key:
        - operator
      - api_key:
        - viewer
    parameters:
    - $ref: '#/components/parameters/RequestId'
  /v1/cancels:
    get:
      tags:
      - Cancels
      summary: List, newest first
      description: 'Keys: app, operator, viewer.'
      operationId: list_cancels
      parameters:
      - name: status
        in: query
        required: false
        schema:
          $ref: '#/components/schemas/OperationStatus'
      - name: payment_id
        in: query
        description: Refunds, captures and cancels only.
        required: false
        schema:
          type: string
      - name: idempotency_key
        in: query
        description: For a refund, capture or cancel, `payment_id` is also required.
        required: false
        schema:
          type: string
      - name: vendor
        in: query
        required: false
        schema:
          type: string
      - name: vendor_transaction_id
        in: query
        required: false
        schema:
          type: string
      - name: created_after
        in: query
        description: Exclusive.
        required: false
        schema:
          type: string
          format: date-time
      - name: created_before
        in: query
        description: Exclusive.
        required: false
        schema:
          type: string
          format: date-time
      - name: app
        in: query
        description: For operators and viewers. An app can list only its own operations.
        required: false
        schema:
          type: string
      - name: limit
        in: query
        required: false
        schema:
          type: integer
          format: int32
          default: 10
          maximum: 100
          minimum: 1
      - name: starting_after
        in: query
        description: The id of the last object of the previous page.
        required: false
        schema:
          type: string
      responses:
        '200':
          description: A page of results.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/FollowUpList'
          headers:
            X-Request-Id:
              $ref: '#/components/headers/RequestId'
        '401':
          $ref: '#/components/responses/Unauthorized'
        '422':
          $ref: '#/components/responses/InvalidRequest'
        '429':
          $ref: '#/components/responses/RateLimited'
        '500':
          $ref: '#/components/responses/InternalError'
        '503':
          $ref: '#/components/responses/OverloadedOrDatabaseUnavailable'
      security:
      - api_key:
        - app
      - api_key:
        - operator
      - api_key:
        - viewer
    parameters:
    - $ref: '#/components/parameters/RequestId'
  /v1/cancels/bulk:
    post:
      tags:
      - Cancels
      summary: Cancel unsent payments in bulk
      description: |-
        Stops a batch of payments, such as a billing run with wrong prices. Only payments that provably never executed are
        canceled, so the request is safe to repeat and needs no idempotency key. Sending continues during the request,
        unless an operator has paused the vendor.

        Keys: app, operator.
      operationId: cancel_unsent
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/BulkCancel'
        required: true
      responses:
        '200':
          description: The counts of canceled and already sent payments.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/BulkCancelResult'
          headers:
            X-Request-Id:
              $ref: '#/components/headers/RequestId'
        '400':
          $ref: '#/components/responses/InvalidJson'
        '401':
          $ref: '#/components/responses/Unauthorized'
        '403':
          $ref: '#/components/responses/Forbidden'
        '408':
          $ref: '#/components/responses/RequestTimeout'
        '413':
          $ref: '#/components/responses/BodyTooLarge'
        '422':
          $ref: '#/components/responses/InvalidRequest'
        '429':
          $ref: '#/components/responses/RateLimited'
        '500':
          $ref: '#/components/responses/InternalError'
        '503':
          $ref: '#/components/responses/OverloadedOrDatabaseUnavailable'
      security:
      - api_key:
        - app
      - api_key:
        - operator
    parameters:
    - $ref: '#/components/parameters/RequestId'
  /v1/cancels/{id}:
    get:
      tags:
      - Cancels
      summary: Read one
      description: 'Keys: app, operator, viewer.'
      operationId: read_cancel
      parameters:
      - name: id
        in: path
        required: true
        schema:
          type: string
      - name: Prefer
        in: header
        description: '`wait=N` delays the response until the object is final or has a `next_action`, for at most N seconds (up to 30).'
        required: false
        schema:
          type: string
        example: wait=10
      responses:
        '200':
          description: The current state of the object.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/FollowUp'
          headers:
            X-Request-Id:
              $ref: '#/components/headers/RequestId'
        '401':
          $ref: '#/components/responses/Unauthorized'
        '404':
          $ref: '#/components/responses/NotFound'
        '429':
          $ref: '#/components/responses/RateLimited'
        '500':
          $ref: '#/components/responses/InternalError'
        '503':
          $ref: '#/components/responses/OverloadedOrDatabaseUnavailable'
      security:
      - api_key:
        - app
      - api_key:
        - operator
      - api_key:
        - viewer
    parameters:
    - $ref: '#/components/parameters/RequestId'
  /v1/cancels/{id}/attempts:
    get:
      tags:
      - Cancels
      summary: List its attempts, oldest first
      description: |-
        Every vendor call, vendor webhook and operator action.

        Keys: app, operator, viewer.
      operationId: list_cancel_attempts
      parameters:
      - name: id
        in: path
        required: true
        schema:
          type: string
      - name: limit
        in: query
        required: false
        schema:
          type: integer
          format: int32
          default: 10
          maximum: 100
          minimum: 1
      - name: starting_after
        in: query
        description: The id of the last object of the previous page.
        required: false
        schema:
          type: string
      responses:
        '200':
          description: A page of results.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/AttemptList'
          headers:
            X-Request-Id:
              $ref: '#/components/headers/RequestId'
        '401':
          $ref: '#/components/responses/Unauthorized'
        '404':
          $ref: '#/components/responses/NotFound'
        '422':
          $ref: '#/components/responses/InvalidRequest'
        '429':
          $ref: '#/components/responses/RateLimited'
        '500':
          $ref: '#/components/responses/InternalError'
        '503':
          $ref: '#/components/responses/OverloadedOrDatabaseUnavailable'
      security:
      - api_key:
        - app
      - api_key:
        - operator
      - api_key:
        - viewer
    parameters:
    - $ref: '#/components/parameters/RequestId'
  /v1/captures:
    get:
      tags:
      - Captures
      summary: List, newest first
      description: 'Keys: app, operator, viewer.'
      operationId: list_captures
      parameters:
      - name: status
        in: query
        required: false
        schema:
          $ref: '#/components/schemas/OperationStatus'
      - name: payment_id
        in: query
        description: Refunds, captures and cancels only.
        required: false
        schema:
          type: string
      - name: idempotency_key
        in: query
        description: For a refund, capture or cancel, `payment_id` is also required.
        required: false
        schema:
          type: string
      - name: vendor
        in: query
        required: false
        schema:
          type: string
      - name: vendor_transaction_id
        in: query
        required: false
        schema:
          type: string
      - name: created_after
        in: query
        description: Exclusive.
        required: false
        schema:
          type: string
          format: date-time
      - name: created_before
        in: query
        description: Exclusive.
        required: false
        schema:
          type: string
          format: date-time
      - name: app
        in: query
        description: For operators and viewers. An app can list only its own operations.
        required: false
        schema:
          type: string
      - name: limit
        in: query
        required: false
        schema:
          type: integer
          format: int32
          default: 10
          maximum: 100
          minimum: 1
      - name: starting_after
        in: query
        description: The id of the last object of the previous page.
        required: false
        schema:
          type: string
      responses:
        '200':
          description: A page of results.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/FollowUpList'
          headers:
            X-Request-Id:
              $ref: '#/components/headers/RequestId'
        '401':
          $ref: '#/components/responses/Unauthorized'
        '422':
          $ref: '#/components/responses/InvalidRequest'
        '429':
          $ref: '#/components/responses/RateLimited'
        '500':
          $ref: '#/components/responses/InternalError'
        '503':
          $ref: '#/components/responses/OverloadedOrDatabaseUnavailable'
      security:
      - api_key:
        - app
      - api_key:
        - operator
      - api_key:
        - viewer
    parameters:
    - $ref: '#/components/parameters/RequestId'
  /v1/captures/{id}:
    get:
      tags:
      - Captures
      summary: Read one
      description: 'Keys: app, operator, viewer.'
      operationId: read_capture
      parameters:
      - name: id
        in: path
        required: true
        schema:
          type: string
      - name: Prefer
        in: header
        description: '`wait=N` delays the response until the object is final or has a `next_action`, for at most N seconds (up to 30).'
        required: false
        schema:
          type: string
        example: wait=10
      responses:
        '200':
          description: The current state of the object.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/FollowUp'
          headers:
            X-Request-Id:
              $ref: '#/components/headers/RequestId'
        '401':
          $ref: '#/components/responses/Unauthorized'
        '404':
          $ref: '#/components/responses/NotFound'
        '429':
          $ref: '#/components/responses/RateLimited'
        '500':
          $ref: '#/components/responses/InternalError'
        '503':
          $ref: '#/components/responses/OverloadedOrDatabaseUnavailable'
      security:
      - api_key:
        - app
      - api_key:
        - operator
      - api_key:
        - viewer
    parameters:
    - $ref: '#/components/parameters/RequestId'
  /v1/captures/{id}/attempts:
    get:
      tags:
      - Captures
      summary: List its attempts, oldest first
      description: |-
        Every vendor call, vendor webhook and operator action.

        Keys: app, operator, viewer.
      operationId: list_capture_attempts
      parameters:
      - name: id
        in: path
        required: true
        schema:
          type: string
      - name: limit
        in: query
        required: false
        schema:
          type: integer
          format: int32
          default: 10
          maximum: 100
          minimum: 1
      - name: starting_after
        in: query
        description: The id of the last object of the previous page.
        required: false
        schema:
          type: string
      responses:
        '200':
          description: A page of results.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/AttemptList'
          headers:
            X-Request-Id:
              $ref: '#/components/headers/RequestId'
        '401':
          $ref: '#/components/responses/Unauthorized'
        '404':
          $ref: '#/components/responses/NotFound'
        '422':
          $ref: '#/components/responses/InvalidRequest'
        '429':
          $ref: '#/components/responses/RateLimited'
        '500':
          $ref: '#/components/responses/InternalError'
        '503':
          $ref: '#/components/responses/OverloadedOrDatabaseUnavailable'
      security:
      - api_key:
        - app
      - api_key:
        - operator
      - api_key:
        - viewer
    parameters:
    - $ref: '#/components/parameters/RequestId'
  /v1/events:
    get:
      tags:
      - Events
      summary: List events, oldest first
      description: |-
        A client that always passes the last id it received as `starting_after` misses no event. An app reads its own
        events; operators and viewers read all events.

        Keys: app, operator, viewer.
      operationId: list_events
      parameters:
      - name: type
        in: query
        required: false
        schema:
          type: string
        example: payment.succeeded
      - name: limit
        in: query
        required: false
        schema:
          type: integer
          format: int32
          default: 10
          maximum: 100
          minimum: 1
      - name: starting_after
        in: query
        description: The id of the last object of the previous page.
        required: false
        schema:
          type: string
      responses:
        '200':
          description: A page of results.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/EventList'
          headers:
            X-Request-Id:
              $ref: '#/components/headers/RequestId'
        '401':
          $ref: '#/components/responses/Unauthorized'
        '422':
          $ref: '#/components/responses/InvalidRequest'
        '429':
          $ref: '#/components/responses/RateLimited'
        '500':
          $ref: '#/components/responses/InternalError'
        '503':
          $ref: '#/components/responses/OverloadedOrDatabaseUnavailable'
      security:
      - api_key:
        - app
      - api_key:
        - operator
      - api_key:
        - viewer
    parameters:
    - $ref: '#/components/parameters/RequestId'
  /v1/events/{id}:
    get:
      tags:
      - Events
      summary: Read an event
      description: 'Keys: app, operator, viewer.'
      operationId: read_event
      parameters:
      - name: id
        in: path
        required: true
        schema:
          type: string
      responses:
        '200':
          description: The event.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Event'
          headers:
            X-Request-Id:
              $ref: '#/components/headers/RequestId'
        '401':
          $ref: '#/components/responses/Unauthorized'
        '404':
          $ref: '#/components/responses/NotFound'
        '429':
          $ref: '#/components/responses/RateLimited'
        '500':
          $ref: '#/components/responses/InternalError'
        '503':
          $ref: '#/components/responses/OverloadedOrDatabaseUnavailable'
      security:
      - api_key:
        - app
      - api_key:
        - operator
      - api_key:
        - viewer
    parameters:
    - $ref: '#/components/parameters/RequestId'
  /v1/exceptions:
    get:
      tags:
      - Exceptions
      summary: List exceptions, oldest first
      description: 'Keys: operator, viewer.'
      operationId: list_exceptions
      parameters:
      - name: status
        in: query
        description: A bulk action accepts only `open`.
        required: false
        schema:
          $ref: '#/components/schemas/OpenOrResolved'
      - name: payment_id
        in: query
        description: The payment's own exceptions, and those of its refunds, captures and cancels.
        required: false
        schema:
          type: string
      - name: reason
        in: query
        required: false
        schema:
          $ref: '#/components/schemas/ExceptionReason'
      - name: assignee
        in: query
        required: false
        schema:
          type: string
      - name: vendor
        in: query
        required: false
        schema:
          type: string
      - name: sort
        in: query
        description: The sort order of a list. A bulk action always processes the oldest first.
        required: false
        schema:
          type: string
          description: '`largest` compares minor units, whatever the currency.'
          enum:
          - oldest
          - largest
      - name: limit
        in: query
        required: false
        schema:
          type: integer
          format: int32
          default: 10
          maximum: 100
          minimum: 1
      - name: starting_after
        in: query
        description: The id of the last object of the previous page.
        required: false
        schema:
          type: string
      responses:
        '200':
          description: A page of results.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/ExceptionList'
          headers:
            X-Request-Id:
              $ref: '#/components/headers/RequestId'
        '401':
          $ref: '#/components/responses/Unauthorized'
        '403':
          $ref: '#/components/responses/Forbidden'
        '422':
          $ref: '#/components/responses/InvalidRequest'
        '500':
          $ref: '#/components/responses/InternalError'
        '503':
          $ref: '#/components/responses/OverloadedOrDatabaseUnavailable'
      security:
      - api_key:
        - operator
      - api_key:
        - viewer
    parameters:
    - $ref: '#/components/parameters/RequestId'
  /v1/exceptions/bulk:
    post:
      tags:
      - Exceptions
      summary: Apply an action to all matching open exceptions
      description: |-
        The action is validated for each exception as on its own route. `override_vendor` is rejected, and a dismissal skips
        each `contradiction` and `provisional_failure`.

        Keys: operator.
      operationId: act_on_exceptions
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/BulkAction'
        required: true
      responses:
        '200':
          description: The number of applied actions, and the rejected ones.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/BulkActionResult'
          headers:
            X-Request-Id:
              $ref: '#/components/headers/RequestId'
        '400':
          $ref: '#/components/responses/InvalidJson'
        '401':
          $ref: '#/components/responses/Unauthorized'
        '403':
          $ref: '#/components/responses/Forbidden'
        '408':
          $ref: '#/components/responses/RequestTimeout'
        '413':
          $ref: '#/components/responses/BodyTooLarge'
        '422':
          $ref: '#/components/responses/InvalidRequest'
        '500':
          $ref: '#/components/responses/InternalError'
        '503':
          $ref: '#/components/responses/OverloadedOrDatabaseUnavailable'
      security:
      - api_key:
        - operator
    parameters:
    - $ref: '#/components/parameters/RequestId'
  /v1/exceptions/{id}:
    get:
      tags:
      - Exceptions
      summary: Read an exception
      description: 'Keys: operator, viewer.'
      operationId: read_exception
      parameters:
      - name: id
        in: path
        required: true
        schema:
          type: string
      responses:
        '200':
          description: The exception.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Exception'
          headers:
            X-Request-Id:
              $ref: '#/components/headers/RequestId'
        '401':
          $ref: '#/components/responses/Unauthorized'
        '403':
          $ref: '#/components/responses/Forbidden'
        '404':
          $ref: '#/components/responses/NotFound'
        '500':
          $ref: '#/components/responses/InternalError'
        '503':
          $ref: '#/components/responses/OverloadedOrDatabaseUnavailable'
      security:
      - api_key:
        - operator
      - api_key:
        - viewer
    parameters:
    - $ref: '#/components/parameters/RequestId'
  /v1/exceptions/{id}/assign:
    post:
      tags:
      - Exceptions
      summary: Assign an exception
      description: 'Keys: operator.'
      operationId: assign_exception
      parameters:
      - name: id
        in: path
        required: true
        schema:
          type: string
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/ExceptionAssignment'
        required: true
      responses:
        '200':
          description: The updated exception.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Exception'
          headers:
            X-Request-Id:
              $ref: '#/components/headers/RequestId'
        '400':
          $ref: '#/components/responses/InvalidJson'
        '401':
          $ref: '#/components/responses/Unauthorized'
        '403':
          $ref: '#/components/responses/Forbidden'
        '404':
          $ref: '#/components/responses/NotFound'
        '408':
          $ref: '#/components/responses/RequestTimeout'
        '409':
          $ref: '#/components/responses/InvalidState'
        '413':
          $ref: '#/components/responses/BodyTooLarge'
        '422':
          $ref: '#/components/responses/InvalidRequest'
        '500':
          $ref: '#/components/responses/InternalError'
        '503':
          $ref: '#/components/responses/OverloadedOrDatabaseUnavailable'
      security:
      - api_key:
        - operator
    parameters:
    - $ref: '#/components/parameters/RequestId'
  /v1/exceptions/{id}/dismiss:
    post:
      tags:
      - Exceptions
      summary: Dismiss an exception
      description: |-
        Requires the operation to be final. Otherwise, resolve the exception.

        Keys: operator.
      operationId: dismiss_exception
      parameters:
      - name: id
        in: path
        required: true
        schema:
          type: string
      requestBody:
        content:
          application/json:
            schema:
              oneOf:
              - $ref: '#/components/schemas/ExceptionDismissal'
              - type: 'null'
      responses:
        '200':
          description: The updated exception.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Exception'
          headers:
            X-Request-Id:
              $ref: '#/components/headers/RequestId'
        '400':
          $ref: '#/components/responses/InvalidJson'
        '401':
          $ref: '#/components/responses/Unauthorized'
        '403':
          $ref: '#/components/responses/Forbidden'
        '404':
          $ref: '#/components/responses/NotFound'
        '408':
          $ref: '#/components/responses/RequestTimeout'
        '409':
          $ref: '#/components/responses/InvalidState'
        '413':
          $ref: '#/components/responses/BodyTooLarge'
        '422':
          $ref: '#/components/responses/InvalidRequest'
        '500':
          $ref: '#/components/responses/InternalError'
        '503':
          $ref: '#/components/responses/OverloadedOrDatabaseUnavailable'
      security:
      - api_key:
        - operator
    parameters:
    - $ref: '#/components/parameters/RequestId'
  /v1/exceptions/{id}/notes:
    post:
      tags:
      - Exceptions
      summary: Add a note
      description: 'Keys: operator.'
      operationId: note_exception
      parameters:
      - name: id
        in: path
        required: true
        schema:
          type: string
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/ExceptionNote'
        required: true
      responses:
        '200':
          description: The updated exception.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Exception'
          headers:
            X-Request-Id:
              $ref: '#/components/headers/RequestId'
        '400':
          $ref: '#/components/responses/InvalidJson'
        '401':
          $ref: '#/components/responses/Unauthorized'
        '403':
          $ref: '#/components/responses/Forbidden'
        '404':
          $ref: '#/components/responses/NotFound'
        '408':
          $ref: '#/components/responses/RequestTimeout'
        '409':
          $ref: '#/components/responses/InvalidState'
        '413':
          $ref: '#/components/responses/BodyTooLarge'
        '422':
          $ref: '#/components/responses/InvalidRequest'
        '500':
          $ref: '#/components/responses/InternalError'
        '503':
          $ref: '#/components/responses/OverloadedOrDatabaseUnavailable'
      security:
      - api_key:
        - operator
    parameters:
    - $ref: '#/components/parameters/RequestId'
  /v1/exceptions/{id}/recheck:
    post:
      tags:
      - Exceptions
      summary: Query the vendor again now
      description: 'Keys: operator.'
      operationId: recheck_exception
      parameters:
      - name: id
        in: path
        required: true
        schema:
          type: string
      responses:
        '200':
          description: The updated exception.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Exception'
          headers:
            X-Request-Id:
              $ref: '#/components/headers/RequestId'
        '400':
          $ref: '#/components/responses/InvalidJson'
        '401':
          $ref: '#/components/responses/Unauthorized'
        '403':
          $ref: '#/components/responses/Forbidden'
        '404':
          $ref: '#/components/responses/NotFound'
        '408':
          $ref: '#/components/responses/RequestTimeout'
        '409':
          $ref: '#/components/responses/InvalidStateOrCallInFlight'
        '413':
          $ref: '#/components/responses/BodyTooLarge'
        '422':
          $ref: '#/components/responses/InvalidRequest'
        '500':
          $ref: '#/components/responses/InternalError'
        '503':
          $ref: '#/components/responses/OverloadedOrDatabaseUnavailable'
      security:
      - api_key:
        - operator
    parameters:
    - $ref: '#/components/parameters/RequestId'
  /v1/exceptions/{id}/resolve:
    post:
      tags:
      - Exceptions
      summary: Resolve an exception manually
      description: |-
        Stops further sends and queries the vendor first. Returns 409 `call_in_flight` while a send holds a lease, and
        `vendor_disagrees` if the vendor reports a different outcome. An outcome that differs from a final status
        corrects that status.

        Keys: operator.
      operationId: resolve_exception
      parameters:
      - name: id
        in: path
        required: true
        schema:
          type: string
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/Verdict'
        required: true
      responses:
        '200':
          description: The updated exception.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Exception'
          headers:
            X-Request-Id:
              $ref: '#/components/headers/RequestId'
        '400':
          $ref: '#/components/responses/InvalidJson'
        '401':
          $ref: '#/components/responses/Unauthorized'
        '403':
          $ref: '#/components/responses/Forbidden'
        '404':
          $ref: '#/components/responses/NotFound'
        '408':
          $ref: '#/components/responses/RequestTimeout'
        '409':
          $ref: '#/components/responses/DuplicateVendorTransactionOrInvalidStateOrCallInFlightOrVendorDisagrees'
        '413':
          $ref: '#/components/responses/BodyTooLarge'
        '422':
          $ref: '#/components/responses/InvalidRequest'
        '500':
          $ref: '#/components/responses/InternalError'
        '503':
          $ref: '#/components/responses/OverloadedOrDatabaseUnavailable'
      security:
      - api_key:
        - operator
    parameters:
    - $ref: '#/components/parameters/RequestId'
  /v1/exceptions/{id}/retry:
    post:
      tags:
      - Exceptions
      summary: Allow more sends
      description: |-
        Resets the attempt limit and resends with the same vendor key. Returns 409 `resend_unsafe` if the key may have
        expired at the vendor.

        Keys: operator.
      operationId: retry_exception
      parameters:
      - name: id
        in: path
        required: true
        schema:
          type: string
      responses:
        '200':
          description: The updated exception.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Exception'
          headers:
            X-Request-Id:
              $ref: '#/components/headers/RequestId'
        '400':
          $ref: '#/components/responses/InvalidJson'
        '401':
          $ref: '#/components/responses/Unauthorized'
        '403':
          $ref: '#/components/responses/Forbidden'
        '404':
          $ref: '#/components/responses/NotFound'
        '408':
          $ref: '#/components/responses/RequestTimeout'
        '409':
          $ref: '#/components/responses/InvalidStateOrCallInFlightOrResendUnsafe'
        '413':
          $ref: '#/components/responses/BodyTooLarge'
        '422':
          $ref: '#/components/responses/InvalidRequest'
        '500':
          $ref: '#/components/responses/InternalError'
        '503':
          $ref: '#/components/responses/OverloadedOrDatabaseUnavailable'
      security:
      - api_key:
        - operator
    parameters:
    - $ref: '#/components/parameters/RequestId'
  /v1/export:
    get:
      tags:
      - Events
      summary: Export a period as CSV
      description: |-
        One row per operation that became final in the period, and one per correction. Over any periods, `signed_amount`
        sums to the captured amount minus the refunded amount. An app gets only its own rows. If the export fails while
        streaming, the connection is closed before the end of the body.

        Keys: app, operator, viewer.
      operationId: export_operations
      parameters:
      - name: from
        in: query
        description: The first day or month, in UTC, or an RFC 3339 time.
        required: true
        schema:
          type: string
        example: 2027-01-01
      - name: to
        in: query
        description: The last day or month (inclusive), or an RFC 3339 time (exclusive).
        required: true
        schema:
          type: string
        example: 2027-01-31
      responses:
        '200':
          description: The file, streamed.
          content:
            text/csv:
              schema:
                type: string
          headers:
            X-Request-Id:
              $ref: '#/components/headers/RequestId'
        '401':
          $ref: '#/components/responses/Unauthorized'
        '422':
          $ref: '#/components/responses/InvalidRequest'
        '429':
          $ref: '#/components/responses/RateLimited'
        '500':
          $ref: '#/components/responses/InternalError'
        '503':
          $ref: '#/components/responses/OverloadedOrDatabaseUnavailable'
      security:
      - api_key:
        - app
      - api_key:
        - operator
      - api_key:
        - viewer
    parameters:
    - $ref: '#/components/parameters/RequestId'
  /v1/payments:
    get:
      tags:
      - Payments
      summary: List, newest first
      description: 'Keys: app, operator, viewer.'
      operationId: list_payments
      parameters:
      - name: status
        in: query
        required: false
        schema:
          $ref: '#/components/schemas/OperationStatus'
      - name: reference
        in: query
        description: Payments only.
        required: false
        schema:
          type: string
      - name: customer
        in: query
        description: Payments only.
        required: false
        schema:
          type: string
      - name: idempotency_key
        in: query
        description: For a refund, capture or cancel, `payment_id` is also required.
        required: false
        schema:
          type: string
      - name: vendor
        in: query
        required: false
        schema:
          type: string
      - name: vendor_transaction_id
        in: query
        required: false
        schema:
          type: string
      - name: created_after
        in: query
        description: Exclusive.
        required: false
        schema:
          type: string
          format: date-time
      - name: created_before
        in: query
        description: Exclusive.
        required: false
        schema:
          type: string
          format: date-time
      - name: app
        in: query
        description: For operators and viewers. An app can list only its own operations.
        required: false
        schema:
          type: string
      - name: limit
        in: query
        required: false
        schema:
          type: integer
          format: int32
          default: 10
          maximum: 100
          minimum: 1
      - name: starting_after
        in: query
        description: The id of the last object of the previous page.
        required: false
        schema:
          type: string
      responses:
        '200':
          description: A page of results.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/PaymentList'
          headers:
            X-Request-Id:
              $ref: '#/components/headers/RequestId'
        '401':
          $ref: '#/components/responses/Unauthorized'
        '422':
          $ref: '#/components/responses/InvalidRequest'
        '429':
          $ref: '#/components/responses/RateLimited'
        '500':
          $ref: '#/components/responses/InternalError'
        '503':
          $ref: '#/components/responses/OverloadedOrDatabaseUnavailable'
      security:
      - api_key:
        - app
      - api_key:
        - operator
      - api_key:
        - viewer
    post:
      tags:
      - Payments
      summary: Create a payment
      description: |-
        201 means accepted and durable, not paid. Get the result with `Prefer: wait`, a later read, the event feed or a
        webhook.

        Keys: app.
      operationId: create_payment
      parameters:
      - name: Idempotency-Key
        in: header
        description: A unique key per operation, such as an order id. Retry with the same key after a timeout or a 5xx.
        required: true
        schema:
          type: string
          maxLength: 255
          minLength: 1
        example: order-1042
      - name: traceparent
        in: header
        description: W3C trace context. The operation's vendor calls and webhooks join this trace, and propagate `tracestate` too.
        required: false
        schema:
          type: string
      - name: Prefer
        in: header
        description: '`wait=N` delays the response until the object is final or has a `next_action`, for at most N seconds (up to 30).'
        required: false
        schema:
          type: string
        example: wait=10
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/NewPayment'
        required: true
      responses:
        '201':
          description: Accepted.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Payment'
          headers:
            X-Request-Id:
              $ref: '#/components/headers/RequestId'
            Location:
              $ref: '#/components/headers/Location'
          links:
            read_payment:
              $ref: '#/components/links/read_payment'
            list_payment_attempts:
              $ref: '#/components/links/list_payment_attempts'
            create_cancel:
              $ref: '#/components/links/create_cancel'
            create_capture:
              $ref: '#/components/links/create_capture'
            create_refund:
              $ref: '#/components/links/create_refund'
        '200':
          description: 'An idempotent replay: the current state of the object.'
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Payment'
          headers:
            X-Request-Id:
              $ref: '#/components/headers/RequestId'
            Location:
              $ref: '#/components/headers/Location'
            Idempotent-Replayed:
              $ref: '#/components/headers/IdempotentReplayed'
          links:
            read_payment:
              $ref: '#/components/links/read_payment'
            list_payment_attempts:
              $ref: '#/components/links/list_payment_attempts'
            create_cancel:
              $ref: '#/components/links/create_cancel'
            create_capture:
              $ref: '#/components/links/create_capture'
            create_refund:
              $ref: '#/components/links/create_refund'
        '400':
          $ref: '#/components/responses/InvalidJsonOrIdempotencyKeyMissingOrIdempotencyKeyInvalid'
        '401':
          $ref: '#/components/responses/Unauthorized'
        '403':
          $ref: '#/components/responses/Forbidden'
        '408':
          $ref: '#/components/responses/RequestTimeout'
        '409':
          $ref: '#/components/responses/DuplicateReference'
        '413':
          $ref: '#/components/responses/BodyTooLarge'
        '422':
          $ref: '#/components/responses/InvalidRequestOrIdempotencyKeyReused'
        '429':
          $ref: '#/components/responses/RateLimited'
        '500':
          $ref: '#/components/responses/InternalError'
        '503':
          $ref: '#/components/responses/OverloadedOrDatabaseUnavailableOrVendorNotLoaded'
      security:
      - api_key:
        - app
    parameters:
    - $ref: '#/components/parameters/RequestId'
  /v1/payments/import:
    post:
      tags:
      - Payments
      summary: Import a payment
      description: |-
        Records a payment that succeeded outside payonce, so that it can be refunded. The vendor is not called, and there is
        no event and no export row.

        Keys: app.
      operationId: import_payment
      parameters:
      - name: Idempotency-Key
        in: header
        description: A unique key per operation, such as an order id. Retry with the same key after a timeout or a 5xx.
        required: true
        schema:
          type: string
          maxLength: 255
          minLength: 1
        example: order-1042
      - name: traceparent
        in: header
        description: W3C trace context. The operation's vendor calls and webhooks join this trace, and propagate `tracestate` too.
        required: false
        schema:
          type: string
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/ImportedPayment'
        required: true
      responses:
        '201':
          description: Imported.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Payment'
          headers:
            X-Request-Id:
              $ref: '#/components/headers/RequestId'
            Location:
              $ref: '#/components/headers/Location'
        '200':
          description: 'An idempotent replay: the current state of the object.'
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Payment'
          headers:
            X-Request-Id:
              $ref: '#/components/headers/RequestId'
            Location:
              $ref: '#/components/headers/Location'
            Idempotent-Replayed:
              $ref: '#/components/headers/IdempotentReplayed'
        '400':
          $ref: '#/components/responses/InvalidJsonOrIdempotencyKeyMissingOrIdempotencyKeyInvalid'
        '401':
          $ref: '#/components/responses/Unauthorized'
        '403':
          $ref: '#/components/responses/Forbidden'
        '408':
          $ref: '#/components/responses/RequestTimeout'
        '409':
          $ref: '#/components/responses/DuplicateReferenceOrDuplicateVendorTransaction'
        '413':
          $ref: '#/components/responses/BodyTooLarge'
        '422':
          $ref: '#/components/responses/InvalidRequestOrIdempotencyKeyReused'
        '429':
          $ref: '#/components/responses/RateLimited'
        '500':
          $ref: '#/components/responses/InternalError'
        '503':
          $ref: '#/components/responses/OverloadedOrDatabaseUnavailableOrVendorNotLoaded'
      security:
      - api_key:
        - app
    parameters:
    - $ref: '#/components/parameters/RequestId'
  /v1/payments/{id}:
    get:
      tags:
      - Payments
      summary: Read one
      description: 'Keys: app, operator, viewer.'
      operationId: read_payment
      parameters:
      - name: id
        in: path
        required: true
        schema:
          type: string
      - name: Prefer
        in: header
        description: '`wait=N` delays the response until the object is final or has a `next_action`, for at most N seconds (up to 30).'
        required: false
        schema:
          type: string
        example: wait=10
      responses:
        '200':
          description: The current state of the object.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Payment'
          headers:
            X-Request-Id:
              $ref: '#/components/headers/RequestId'
        '401':
          $ref: '#/components/responses/Unauthorized'
        '404':
          $ref: '#/components/responses/NotFound'
        '429':
          $ref: '#/components/responses/RateLimited'
        '500':
          $ref: '#/components/responses/InternalError'
        '503':
          $ref: '#/components/responses/OverloadedOrDatabaseUnavailable'
      security:
      - api_key:
        - app
      - api_key:
        - operator
      - api_key:
        - viewer
    parameters:
    - $ref: '#/components/parameters/RequestId'
  /v1/payments/{id}/attempts:
    get:
      tags:
      - Payments
      summary: List its attempts, oldest first
      description: |-
        Every vendor call, vendor webhook and operator action.

        Keys: app, operator, viewer.
      operationId: list_payment_attempts
      parameters:
      - name: id
        in: path
        required: true
        schema:
          type: string
      - name: limit
        in: query
        required: false
        schema:
          type: integer
          format: int32
          default: 10
          maximum: 100
          minimum: 1
      - name: starting_after
        in: query
        description: The id of the last object of the previous page.
        required: false
        schema:
          type: string
      responses:
        '200':
          description: A page of results.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/AttemptList'
          headers:
            X-Request-Id:
              $ref: '#/components/headers/RequestId'
        '401':
          $ref: '#/components/responses/Unauthorized'
        '404':
          $ref: '#/components/responses/NotFound'
        '422':
          $ref: '#/components/responses/InvalidRequest'
        '429':
          $ref: '#/components/responses/RateLimited'
        '500':
          $ref: '#/components/responses/InternalError'
        '503':
          $ref: '#/components/responses/OverloadedOrDatabaseUnavailable'
      security:
      - api_key:
        - app
      - api_key:
        - operator
      - api_key:
        - viewer
    parameters:
    - $ref: '#/components/parameters/RequestId'
  /v1/payments/{id}/cancels:
    post:
      tags:
      - Cancels
      summary: Cancel a payment
      description: |-
        Releases an authorization, or stops a payment that provably never executed. Send `{}`.

        Keys: app.
      operationId: create_cancel
      parameters:
      - name: id
        in: path
        description: The payment's id.
        required: true
        schema:
          type: string
      - name: Idempotency-Key
        in: header
        description: A unique key per operation, such as an order id. Retry with the same key after a timeout or a 5xx.
        required: true
        schema:
          type: string
          maxLength: 255
          minLength: 1
        example: order-1042
      - name: traceparent
        in: header
        description: W3C trace context. The operation's vendor calls and webhooks join this trace, and propagate `tracestate` too.
        required: false
        schema:
          type: string
      - name: Prefer
        in: header
        description: '`wait=N` delays the response until the object is final or has a `next_action`, for at most N seconds (up to 30).'
        required: false
        schema:
          type: string
        example: wait=10
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/NewFollowUp'
            example:
              reason: Out of stock
        required: true
      responses:
        '201':
          description: Accepted.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/FollowUp'
          headers:
            X-Request-Id:
              $ref: '#/components/headers/RequestId'
            Location:
              $ref: '#/components/headers/Location'
          links:
            read_cancel:
              $ref: '#/components/links/read_cancel'
            list_cancel_attempts:
              $ref: '#/components/links/list_cancel_attempts'
        '200':
          description: 'An idempotent replay: the current state of the object.'
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/FollowUp'
          headers:
            X-Request-Id:
              $ref: '#/components/headers/RequestId'
            Location:
              $ref: '#/components/headers/Location'
            Idempotent-Replayed:
              $ref: '#/components/headers/IdempotentReplayed'
          links:
            read_cancel:
              $ref: '#/components/links/read_cancel'
            list_cancel_attempts:
              $ref: '#/components/links/list_cancel_attempts'
        '400':
          $ref: '#/components/responses/InvalidJsonOrIdempotencyKeyMissingOrIdempotencyKeyInvalid'
        '401':
          $ref: '#/components/responses/Unauthorized'
        '403':
          $ref: '#/components/responses/Forbidden'
        '404':
          $ref: '#/components/responses/NotFound'
        '408':
          $ref: '#/components/responses/RequestTimeout'
        '409':
          $ref: '#/components/responses/InvalidState'
        '413':
          $ref: '#/components/responses/BodyTooLarge'
        '422':
          $ref: '#/components/responses/InvalidRequestOrIdempotencyKeyReusedOrAmountTooLarge'
        '429':
          $ref: '#/components/responses/RateLimited'
        '500':
          $ref: '#/components/responses/InternalError'
        '503':
          $ref: '#/components/responses/OverloadedOrDatabaseUnavailableOrVendorNotLoaded'
      security:
      - api_key:
        - app
    parameters:
    - $ref: '#/components/parameters/RequestId'
  /v1/payments/{id}/captures:
    post:
      tags:
      - Captures
      summary: Capture an authorized payment
      description: |-
        A partial capture releases the rest. If it is declined, the payment stays authorized.

        Keys: app.
      operationId: create_capture
      parameters:
      - name: id
        in: path
        description: The payment's id.
        required: true
        schema:
          type: string
      - name: Idempotency-Key
        in: header
        description: A unique key per operation, such as an order id. Retry with the same key after a timeout or a 5xx.
        required: true
        schema:
          type: string
          maxLength: 255
          minLength: 1
        example: order-1042
      - name: traceparent
        in: header
        description: W3C trace context. The operation's vendor calls and webhooks join this trace, and propagate `tracestate` too.
        required: false
        schema:
          type: string
      - name: Prefer
        in: header
        description: '`wait=N` delays the response until the object is final or has a `next_action`, for at most N seconds (up to 30).'
        required: false
        schema:
          type: string
        example: wait=10
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/NewFollowUp'
        required: true
      responses:
        '201':
          description: Accepted.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/FollowUp'
          headers:
            X-Request-Id:
              $ref: '#/components/headers/RequestId'
            Location:
              $ref: '#/components/headers/Location'
          links:
            read_capture:
              $ref: '#/components/links/read_capture'
            list_capture_attempts:
              $ref: '#/components/links/list_capture_attempts'
        '200':
          description: 'An idempotent replay: the current state of the object.'
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/FollowUp'
          headers:
            X-Request-Id:
              $ref: '#/components/headers/RequestId'
            Location:
              $ref: '#/components/headers/Location'
            Idempotent-Replayed:
              $ref: '#/components/headers/IdempotentReplayed'
          links:
            read_capture:
              $ref: '#/components/links/read_capture'
            list_capture_attempts:
              $ref: '#/components/links/list_capture_attempts'
        '400':
          $ref: '#/components/responses/InvalidJsonOrIdempotencyKeyMissingOrIdempotencyKeyInvalid'
        '401':
          $ref: '#/components/responses/Unauthorized'
        '403':
          $ref: '#/components/responses/Forbidden'
        '404':
          $ref: '#/components/responses/NotFound'
        '408':
          $ref: '#/components/responses/RequestTimeout'
        '409':
          $ref: '#/components/responses/InvalidState'
        '413':
          $ref: '#/components/responses/BodyTooLarge'
        '422':
          $ref: '#/components/responses/InvalidRequestOrIdempotencyKeyReusedOrAmountTooLarge'
        '429':
          $ref: '#/components/responses/RateLimited'
        '500':
          $ref: '#/components/responses/InternalError'
        '503':
          $ref: '#/components/responses/OverloadedOrDatabaseUnavailableOrVendorNotLoaded'
      security:
      - api_key:
        - app
    parameters:
    - $ref: '#/components/parameters/RequestId'
  /v1/payments/{id}/refunds:
    post:
      tags:
      - Refunds
      summary: Refund a payment
      description: |-
        The amount is reserved at once, and is released to the payment's balance only if the refund fails.

        Keys: app.
      operationId: create_refund
      parameters:
      - name: id
        in: path
        description: The payment's id.
        required: true
        schema:
          type: string
      - name: Idempotency-Key
        in: header
        description: A unique key per operation, such as an order id. Retry with the same key after a timeout or a 5xx.
        required: true
        schema:
          type: string
          maxLength: 255
          minLength: 1
        example: order-1042
      - name: traceparent
        in: header
        description: W3C trace context. The operation's vendor calls and webhooks join this trace, and propagate `tracestate` too.
        required: false
        schema:
          type: string
      - name: Prefer
        in: header
        description: '`wait=N` delays the response until the object is final or has a `next_action`, for at most N seconds (up to 30).'
        required: false
        schema:
          type: string
        example: wait=10
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/NewFollowUp'
        required: true
      responses:
        '201':
          description: Accepted.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/FollowUp'
          headers:
            X-Request-Id:
              $ref: '#/components/headers/RequestId'
            Location:
              $ref: '#/components/headers/Location'
          links:
            read_refund:
              $ref: '#/components/links/read_refund'
            list_refund_attempts:
              $ref: '#/components/links/list_refund_attempts'
        '200':
          description: 'An idempotent replay: the current state of the object.'
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/FollowUp'
          headers:
            X-Request-Id:
              $ref: '#/components/headers/RequestId'
            Location:
              $ref: '#/components/headers/Location'
            Idempotent-Replayed:
              $ref: '#/components/headers/IdempotentReplayed'
          links:
            read_refund:
              $ref: '#/components/links/read_refund'
            list_refund_attempts:
              $ref: '#/components/links/list_refund_attempts'
        '400':
          $ref: '#/components/responses/InvalidJsonOrIdempotencyKeyMissingOrIdempotencyKeyInvalid'
        '401':
          $ref: '#/components/responses/Unauthorized'
        '403':
          $ref: '#/components/responses/Forbidden'
        '404':
          $ref: '#/components/responses/NotFound'
        '408':
          $ref: '#/components/responses/RequestTimeout'
        '409':
          $ref: '#/components/responses/InvalidState'
        '413':
          $ref: '#/components/responses/BodyTooLarge'
        '422':
          $ref: '#/components/responses/InvalidRequestOrIdempotencyKeyReusedOrAmountTooLarge'
        '429':
          $ref: '#/components/responses/RateLimited'
        '500':
          $ref: '#/components/responses/InternalError'
        '503':
          $ref: '#/components/responses/OverloadedOrDatabaseUnavailableOrVendorNotLoaded'
      security:
      - api_key:
        - app
    parameters:
    - $ref: '#/components/parameters/RequestId'
  /v1/refunds:
    get:
      tags:
      - Refunds
      summary: List, newest first
      description: 'Keys: app, operator, viewer.'
      operationId: list_refunds
      parameters:
      - name: status
        in: query
        required: false
        schema:
          $ref: '#/components/schemas/OperationStatus'
      - name: payment_id
        in: query
        description: Refunds, captures and cancels only.
        required: false
        schema:
          type: string
      - name: idempotency_key
        in: query
        description: For a refund, capture or cancel, `payment_id` is also required.
        required: false
        schema:
          type: string
      - name: vendor
        in: query
        required: false
        schema:
          type: string
      - name: vendor_transaction_id
        in: query
        required: false
        schema:
          type: string
      - name: created_after
        in: query
        description: Exclusive.
        required: false
        schema:
          type: string
          format: date-time
      - name: created_before
        in: query
        description: Exclusive.
        required: false
        schema:
          type: string
          format: date-time
      - name: app
        in: query
        description: For operators and viewers. An app can list only its own operations.
        required: false
        schema:
          type: string
      - name: limit
        in: query
        required: false
        schema:
          type: integer
          format: int32
          default: 10
          maximum: 100
          minimum: 1
      - name: starting_after
        in: query
        description: The id of the last object of the previous page.
        required: false
        schema:
          type: string
      responses:
        '200':
          description: A page of results.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/FollowUpList'
          headers:
            X-Request-Id:
              $ref: '#/components/headers/RequestId'
        '401':
          $ref: '#/components/responses/Unauthorized'
        '422':
          $ref: '#/components/responses/InvalidRequest'
        '429':
          $ref: '#/components/responses/RateLimited'
        '500':
          $ref: '#/components/responses/InternalError'
        '503':
          $ref: '#/components/responses/OverloadedOrDatabaseUnavailable'
      security:
      - api_key:
        - app
      - api_key:
        - operator
      - api_key:
        - viewer
    parameters:
    - $ref: '#/components/parameters/RequestId'
  /v1/refunds/{id}:
    get:
      tags:
      - Refunds
      summary: Read one
      description: 'Keys: app, operator, viewer.'
      operationId: read_refund
      parameters:
      - name: id
        in: path
        required: true
        schema:
          type: string
      - name: Prefer
        in: header
        description: '`wait=N` delays the response until the object is final or has a `next_action`, for at most N seconds (up to 30).'
        required: false
        schema:
          type: string
        example: wait=10
      responses:
        '200':
          description: The current state of the object.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/FollowUp'
          headers:
            X-Request-Id:
              $ref: '#/components/headers/RequestId'
        '401':
          $ref: '#/components/responses/Unauthorized'
        '404':
          $ref: '#/components/responses/NotFound'
        '429':
          $ref: '#/components/responses/RateLimited'
        '500':
          $ref: '#/components/responses/InternalError'
        '503':
          $ref: '#/components/responses/OverloadedOrDatabaseUnavailable'
      security:
      - api_key:
        - app
      - api_key:
        - operator
      - api_key:
        - viewer
    parameters:
    - $ref: '#/components/parameters/RequestId'
  /v1/refunds/{id}/attempts:
    get:
      tags:
      - Refunds
      summary: List its attempts, oldest first
      description: |-
        Every vendor call, vendor webhook and operator action.

        Keys: app, operator, viewer.
      operationId: list_refund_attempts
      parameters:
      - name: id
        in: path
        required: true
        schema:
          type: string
      - name: limit
        in: query
        required: false
        schema:
          type: integer
          format: int32
          default: 10
          maximum: 100
          minimum: 1
      - name: starting_after
        in: query
        description: The id of the last object of the previous page.
        required: false
        schema:
          type: string
      responses:
        '200':
          description: A page of results.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/AttemptList'
          headers:
            X-Request-Id:
              $ref: '#/components/headers/RequestId'
        '401':
          $ref: '#/components/responses/Unauthorized'
        '404':
          $ref: '#/components/responses/NotFound'
        '422':
          $ref: '#/components/responses/InvalidRequest'
        '429':
          $ref: '#/components/responses/RateLimited'
        '500':
          $ref: '#/components/responses/InternalError'
        '503':
          $ref: '#/components/responses/OverloadedOrDatabaseUnavailable'
      security:
      - api_key:
        - app
      - api_key:
        - operator
      - api_key:
        - viewer
    parameters:
    - $ref: '#/components/parameters/RequestId'
  /v1/unmatched-webhooks:
    get:
      tags:
      - Operations
      summary: List unmatched vendor webhooks, newest first
      description: 'Keys: operator, viewer.'
      operationId: list_unmatched_webhooks
      parameters:
      - name: limit
        in: query
        required: false
        schema:
          type: integer
          format: int32
          default: 10
          maximum: 100
          minimum: 1
      - name: starting_after
        in: query
        description: The id of the last object of the previous page.
        required: false
        schema:
          type: string
      responses:
        '200':
          description: A page of results.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/UnmatchedWebhookList'
          headers:
            X-Request-Id:
              $ref: '#/components/headers/RequestId'
        '401':
          $ref: '#/components/responses/Unauthorized'
        '403':
          $ref: '#/components/responses/Forbidden'
        '422':
          $ref: '#/components/responses/InvalidRequest'
        '500':
          $ref: '#/components/responses/InternalError'
        '503':
          $ref: '#/components/responses/OverloadedOrDatabaseUnavailable'
      security:
      - api_key:
        - operator
      - api_key:
        - viewer
    parameters:
    - $ref: '#/components/parameters/RequestId'
  /v1/vendors:
    get:
      tags:
      - Operations
      summary: List vendors, by name
      description: 'Keys: operator, viewer.'
      operationId: list_vendors
      parameters:
      - name: limit
        in: query
        required: false
        schema:
          type: integer
          format: int32
          default: 10
          maximum: 100
          minimum: 1
      - name: starting_after
        in: query
        description: The id of the last object of the previous page.
        required: false
        schema:
          type: string
      responses:
        '200':
          description: A page of results.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/VendorList'
          headers:
            X-Request-Id:
              $ref: '#/components/headers/RequestId'
        '401':
          $ref: '#/components/responses/Unauthorized'
        '403':
          $ref: '#/components/responses/Forbidden'
        '422':
          $ref: '#/components/responses/InvalidRequest'
        '500':
          $ref: '#/components/responses/InternalError'
        '503':
          $ref: '#/components/responses/OverloadedOrDatabaseUnavailable'
      security:
      - api_key:
        - operator
      - api_key:
        - viewer
    parameters:
    - $ref: '#/components/parameters/RequestId'
  /v1/vendors/{name}/pause:
    post:
      tags:
      - Operations
      summary: Pause a vendor
      description: |-
        After this request returns, no replica starts another send. Payments are still accepted, and stay queued until they
        expire.

        Keys: operator.
      operationId: pause_vendor
      parameters:
      - name: name
        in: path
        required: true
        schema:
          type: string
        example: acme
      responses:
        '200':
          description: The updated vendor.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Vendor'
          headers:
            X-Request-Id:
              $ref: '#/components/headers/RequestId'
        '401':
          $ref: '#/components/responses/Unauthorized'
        '403':
          $ref: '#/components/responses/Forbidden'
        '404':
          $ref: '#/components/responses/NotFound'
        '500':
          $ref: '#/components/responses/InternalError'
        '503':
          $ref: '#/components/responses/OverloadedOrDatabaseUnavailable'
      security:
      - api_key:
        - operator
    parameters:
    - $ref: '#/components/parameters/RequestId'
  /v1/vendors/{name}/resume:
    post:
      tags:
      - Operations
      summary: Resume a vendor
      description: 'Keys: operator.'
      operationId: resume_vendor
      parameters:
      - name: name
        in: path
        required: true
        schema:
          type: string
        example: acme
      responses:
        '200':
          description: The updated vendor.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Vendor'
          headers:
            X-Request-Id:
              $ref: '#/components/headers/RequestId'
        '401':
          $ref: '#/components/responses/Unauthorized'
        '403':
          $ref: '#/components/responses/Forbidden'
        '404':
          $ref: '#/components/responses/NotFound'
        '500':
          $ref: '#/components/responses/InternalError'
        '503':
          $ref: '#/components/responses/OverloadedOrDatabaseUnavailable'
      security:
      - api_key:
        - operator
    parameters:
    - $ref: '#/components/parameters/RequestId'
  /v1/vendors/{name}/webhook:
    post:
      tags:
      - Operations
      summary: Receive a vendor's webhook
      description: 'Called by the vendor. It requires no API key: the signature is verified with the vendor''s `webhook_secret`.'
      operationId: receive_vendor_webhook
      parameters:
      - name: name
        in: path
        required: true
        schema:
          type: string
        example: acme
      requestBody:
        description: In the vendor's own format.
        content:
          application/json:
            schema:
              type: object
        required: true
      responses:
        '200':
          description: Committed.
          content:
            text/plain:
              schema:
                type: string
          headers:
            X-Request-Id:
              $ref: '#/components/headers/RequestId'
        '400':
          $ref: '#/components/responses/InvalidJson'
        '401':
          $ref: '#/components/responses/InvalidSignature'
        '404':
          $ref: '#/components/responses/NotFound'
        '408':
          $ref: '#/components/responses/RequestTimeout'
        '413':
          $ref: '#/components/responses/BodyTooLarge'
        '422':
          $ref: '#/components/responses/InvalidRequest'
        '500':
          $ref: '#/components/responses/InternalError'
        '503':
          $ref: '#/components/responses/OverloadedOrDatabaseUnavailable'
      security:
      - {}
    parameters:
    - $ref: '#/components/parameters/RequestId'
  /v1/webhook-endpoints:
    get:
      tags:
      - Webhooks
      summary: List webhook endpoints, newest first
      description: |-
        An app lists its own endpoints; operators and viewers list all endpoints.

        Keys: app, operator, viewer.
      operationId: list_webhook_endpoints
      parameters:
      - name: limit
        in: query
        required: false
        schema:
          type: integer
          format: int32
          default: 10
          maximum: 100
          minimum: 1
      - name: starting_after
        in: query
        description: The id of the last object of the previous page.
        required: false
        schema:
          type: string
      responses:
        '200':
          description: A page of results.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/WebhookEndpointList'
          headers:
            X-Request-Id:
              $ref: '#/components/headers/RequestId'
        '401':
          $ref: '#/components/responses/Unauthorized'
        '422':
          $ref: '#/components/responses/InvalidRequest'
        '429':
          $ref: '#/components/responses/RateLimited'
        '500':
          $ref: '#/components/responses/InternalError'
        '503':
          $ref: '#/components/responses/OverloadedOrDatabaseUnavailable'
      security:
      - api_key:
        - app
      - api_key:
        - operator
      - api_key:
        - viewer
    post:
      tags:
      - Webhooks
      summary: Create a webhook endpoint
      description: |-
        An app's endpoint gets that app's events; an operator's gets `exception.*` and `alert.*`. Each is delivered at least
        once, in no fixed order, signed as in Standard Webhooks. Store the `secret`: it is returned only once.

        Keys: app, operator.
      operationId: create_webhook_endpoint
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/NewWebhookEndpoint'
        required: true
      responses:
        '201':
          description: The endpoint, with its secret.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/WebhookEndpoint'
          headers:
            X-Request-Id:
              $ref: '#/components/headers/RequestId'
            Location:
              $ref: '#/components/headers/Location'
          links:
            read_webhook_endpoint:
              $ref: '#/components/links/read_webhook_endpoint'
            delete_webhook_endpoint:
              $ref: '#/components/links/delete_webhook_endpoint'
            list_webhook_deliveries:
              $ref: '#/components/links/list_webhook_deliveries'
            redeliver_webhooks:
              $ref: '#/components/links/redeliver_webhooks'
            rotate_webhook_secret:
              $ref: '#/components/links/rotate_webhook_secret'
        '400':
          $ref: '#/components/responses/InvalidJson'
        '401':
          $ref: '#/components/responses/Unauthorized'
        '403':
          $ref: '#/components/responses/Forbidden'
        '408':
          $ref: '#/components/responses/RequestTimeout'
        '413':
          $ref: '#/components/responses/BodyTooLarge'
        '422':
          $ref: '#/components/responses/InvalidRequest'
        '429':
          $ref: '#/components/responses/RateLimited'
        '500':
          $ref: '#/components/responses/InternalError'
        '503':
          $ref: '#/components/responses/OverloadedOrDatabaseUnavailable'
      security:
      - api_key:
        - app
      - api_key:
        - operator
    parameters:
    - $ref: '#/components/parameters/RequestId'
  /v1/webhook-endpoints/{id}:
    get:
      tags:
      - Webhooks
      summary: Read a webhook endpoint
      description: 'Keys: app, operator, viewer.'
      operationId: read_webhook_endpoint
      parameters:
      - name: id
        in: path
        required: true
        schema:
          type: string
      responses:
        '200':
          description: The endpoint.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/WebhookEndpoint'
          headers:
            X-Request-Id:
              $ref: '#/components/headers/RequestId'
        '401':
          $ref: '#/components/responses/Unauthorized'
        '404':
          $ref: '#/components/responses/NotFound'
        '429':
          $ref: '#/components/responses/RateLimited'
        '500':
          $ref: '#/components/responses/InternalError'
        '503':
          $ref: '#/components/responses/OverloadedOrDatabaseUnavailable'
      security:
      - api_key:
        - app
      - api_key:
        - operator
      - api_key:
        - viewer
    delete:
      tags:
      - Webhooks
      summary: Delete a webhook endpoint
      description: |-
        Discards its pending retries and resolves its alert. An operator may delete any endpoint.

        Keys: app, operator.
      operationId: delete_webhook_endpoint
      parameters:
      - name: id
        in: path
        required: true
        schema:
          type: string
      responses:
        '204':
          description: The endpoint was deleted.
          headers:
            X-Request-Id:
              $ref: '#/components/headers/RequestId'
        '401':
          $ref: '#/components/responses/Unauthorized'
        '403':
          $ref: '#/components/responses/Forbidden'
        '404':
          $ref: '#/components/responses/NotFound'
        '429':
          $ref: '#/components/responses/RateLimited'
        '500':
          $ref: '#/components/responses/InternalError'
        '503':
          $ref: '#/components/responses/OverloadedOrDatabaseUnavailable'
      security:
      - api_key:
        - app
      - api_key:
        - operator
    parameters:
    - $ref: '#/components/parameters/RequestId'
  /v1/webhook-endpoints/{id}/deliveries:
    get:
      tags:
      - Webhooks
      summary: List an endpoint's deliveries, newest first
      description: |-
        One entry per delivery attempt, retained for `webhooks.log_retention`: 30 days by default.

        Keys: app, operator, viewer.
      operationId: list_webhook_deliveries
      parameters:
      - name: id
        in: path
        required: true
        schema:
          type: string
      - name: status
        in: query
        required: false
        schema:
          $ref: '#/components/schemas/DeliveryStatus'
      - name: event_id
        in: query
        required: false
        schema:
          type: string
      - name: limit
        in: query
        required: false
        schema:
          type: integer
          format: int32
          default: 10
          maximum: 100
          minimum: 1
      - name: starting_after
        in: query
        description: The id of the last object of the previous page.
        required: false
        schema:
          type: string
      responses:
        '200':
          description: A page of results.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/WebhookDeliveryList'
          headers:
            X-Request-Id:
              $ref: '#/components/headers/RequestId'
        '401':
          $ref: '#/components/responses/Unauthorized'
        '404':
          $ref: '#/components/responses/NotFound'
        '422':
          $ref: '#/components/responses/InvalidRequest'
        '429':
          $ref: '#/components/responses/RateLimited'
        '500':
          $ref: '#/components/responses/InternalError'
        '503':
          $ref: '#/components/responses/OverloadedOrDatabaseUnavailable'
      security:
      - api_key:
        - app
      - api_key:
        - operator
      - api_key:
        - viewer
    parameters:
    - $ref: '#/components/parameters/RequestId'
  /v1/webhook-endpoints/{id}/redeliver:
    post:
      tags:
      - Webhooks
      summary: Redeliver events
      description: |-
        Redelivered events keep their ids and bodies. An operator may request this for any endpoint.

        Keys: app, operator.
      operationId: redeliver_webhooks
      parameters:
      - name: id
        in: path
        required: true
        schema:
          type: string
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/Redelivery'
        required: true
      responses:
        '202':
          description: The events are queued for delivery.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/WebhookEndpoint'
          headers:
            X-Request-Id:
              $ref: '#/components/headers/RequestId'
        '400':
          $ref: '#/components/responses/InvalidJson'
        '401':
          $ref: '#/components/responses/Unauthorized'
        '403':
          $ref: '#/components/responses/Forbidden'
        '404':
          $ref: '#/components/responses/NotFound'
        '408':
          $ref: '#/components/responses/RequestTimeout'
        '413':
          $ref: '#/components/responses/BodyTooLarge'
        '422':
          $ref: '#/components/responses/InvalidRequest'
        '429':
          $ref: '#/components/responses/RateLimited'
        '500':
          $ref: '#/components/responses/InternalError'
        '503':
          $ref: '#/components/responses/OverloadedOrDatabaseUnavailable'
      security:
      - api_key:
        - app
      - api_key:
        - operator
    parameters:
    - $ref: '#/components/parameters/RequestId'
  /v1/webhook-endpoints/{id}/rotate-secret:
    post:
      tags:
      - Webhooks
      summary: Rotate an endpoint's secret
      description: |-
        During the overlap each delivery has a signature for each secret, so the receiver can switch secrets at any time.

        Keys: app, operator.
      operationId: rotate_webhook_secret
      parameters:
      - name: id
        in: path
        required: true
        schema:
          type: string
      requestBody:
        content:
          application/json:
            schema:
              oneOf:
              - $ref: '#/components/schemas/SecretRotation'
              - type: 'null'
      responses:
        '200':
          description: The endpoint, with its new secret.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/WebhookEndpoint'
          headers:
            X-Request-Id:
              $ref: '#/components/headers/RequestId'
        '400':
          $ref: '#/components/responses/InvalidJson'
        '401':
          $ref: '#/components/responses/Unauthorized'
        '403':
          $ref: '#/components/responses/Forbidden'
        '404':
          $ref: '#/components/responses/NotFound'
        '408':
          $ref: '#/components/responses/RequestTimeout'
        '413':
          $ref: '#/components/responses/BodyTooLarge'
        '422':
          $ref: '#/components/responses/InvalidRequest'
        '429':
          $ref: '#/components/responses/RateLimited'
        '500':
          $ref: '#/components/responses/InternalError'
        '503':
          $ref: '#/components/responses/OverloadedOrDatabaseUnavailable'
      security:
      - api_key:
        - app
      - api_key:
        - operator
    parameters:
    - $ref: '#/components/parameters/RequestId'
components:
  schemas:
    Alert:
      type: object
      description: An operational problem to investigate. It resolves automatically when the condition ends.
      required:
      - id
      - object
      - status
      - kind
      - vendor
      - webhook_endpoint_id
      - message
      - created_at
      - resolved_at
      properties:
        created_at:
          $ref: '#/components/schemas/Timestamp'
        id:
          type: string
          example: alt_9d2e4c1b7a5f4e3d8c6b0a1f2e3d4c5b
        kind:
          $ref: '#/components/schemas/AlertKind'
        message:
          type: string
          example: Calls to the vendor are failing.
        object:
          type: string
          example: alert
        resolved_at:
          oneOf:
          - $ref: '#/components/schemas/Timestamp'
          - type: 'null'
        status:
          $ref: '#/components/schemas/OpenOrResolved'
        vendor:
          type:
          - string
          - 'null'
          example: acme
        webhook_endpoint_id:
          type:
          - string
          - 'null'
          description: Set for `endpoint_failing`.
    AlertKind:
      type: string
      description: |-
        `vendor_setup` means that the vendor rejects the credentials, URL, account or configuration. `vendor_degraded`
        means that many of its calls fail, but too few to open the circuit.
      enum:
      - vendor_down
      - vendor_setup
      - backlog_old
      - endpoint_failing
      - database_restored
      - vendor_degraded
      - operation_quarantined
    AlertList:
      type: object
      required:
      - object
      - data
      - has_more
      properties:
        data:
          type: array
          items:
            $ref: '#/components/schemas/Alert'
        has_more:
          type: boolean
          description: Whether more objects follow. Pass the last id as `starting_after` to get them.
        object:
          type: string
          example: list
    Attempt:
      type: object
      description: An entry in an operation's attempt log.
      required:
      - id
      - object
      - number
      - kind
      - step
      - vendor
      - vendor_key
      - started_at
      - duration_ms
      - http_status
      - outcome
      - operator
      - trace_id
      - detail
      properties:
        detail:
          type:
          - string
          - 'null'
          description: Truncated, with secrets and card numbers masked.
        duration_ms:
          type:
          - integer
          - 'null'
          format: int64
          example: 212
          minimum: 0
        http_status:
          type:
          - integer
          - 'null'
          format: int32
          example: 200
          minimum: 0
        id:
          type: string
          example: att_6f1c2a9e4b7d4c0e8a3f5d2b1c9e7a40_1
        kind:
          $ref: '#/components/schemas/AttemptKind'
        number:
          type: integer
          format: int32
          example: 1
          minimum: 0
        object:
          type: string
          example: attempt
        operator:
          type:
          - string
          - 'null'
        outcome:
          oneOf:
          - $ref: '#/components/schemas/AttemptOutcome'
            description: Null while the call is in flight, for an operator's action, for an import, and for a webhook that reports no outcome.
          - type: 'null'
        started_at:
          $ref: '#/components/schemas/Timestamp'
        step:
          $ref: '#/components/schemas/AttemptStep'
        trace_id:
          type:
          - string
          - 'null'
        vendor:
          type: string
          example: acme
        vendor_key:
          type: string
          description: The idempotency key sent to the vendor for this step.
          example: 6f1c2a9e-4b7d-4c0e-8a3f-5d2b1c9e7a40
    AttemptKind:
      type: string
      enum:
      - send
      - lookup
      - webhook
      - operator
      - import
    AttemptList:
      type: object
      required:
      - object
      - data
      - has_more
      properties:
        data:
          type: array
          items:
            $ref: '#/components/schemas/Attempt'
        has_more:
          type: boolean
          description: Whether more objects follow. Pass the last id as `starting_after` to get them.
        object:
          type: string
          example: list
    AttemptOutcome:
      type: string
      description: The classification of the evidence from a call or a webhook.
      enum:
      - succeeded
      - declined
      - processing
      - prepared
      - rejected
      - not_sent
      - ambiguous
      - not_found
      - mismatch
      - provisional_failure
    AttemptStep:
      type: string
      description: Only `execute` can move money. A two-step vendor has `prepare` before it, and `void` to prevent it.
      enum:
      - prepare
      - execute
      - void
    BulkAction:
      type: object
      description: Exactly one of the actions, each with the body of its own route.
      required:
      - filter
      properties:
        assign:
          oneOf:
          - $ref: '#/components/schemas/ExceptionAssignment'
          - type: 'null'
        dismiss:
          oneOf:
          - $ref: '#/components/schemas/ExceptionDismissal'
          - type: 'null'
        filter:
          $ref: '#/components/schemas/ExceptionFilter'
        note:
          oneOf:
          - $ref: '#/components/schemas/ExceptionNote'
          - type: 'null'
        recheck:
          type:
          - object
          - 'null'
        resolve:
          oneOf:
          - $ref: '#/components/schemas/Verdict'
          - type: 'null'
        resume_after:
          type:
          - string
          - 'null'
          description: The `resume_after` of the previous response.
        retry:
          type:
          - object
          - 'null'
      additionalProperties: false
      example:
        filter:
          reason: retries_exhausted
          vendor: acme
        retry: {}
    BulkActionResult:
      type: object
      required:
      - object
      - done
      - refused
      - resume_after
      properties:
        done:
          type: integer
          example: 120
          minimum: 0
        object:
          type: string
          example: bulk_action
        refused:
          type: array
          items:
            $ref: '#/components/schemas/RefusedAction'
        resume_after:
          type:
          - string
          - 'null'
          description: Set if the 20-second time limit was reached. Repeat the request with this value to continue.
    BulkCancel:
      type: object
      required:
      - filter
      properties:
        filter:
          $ref: '#/components/schemas/BulkCancelFilter'
        resume_after:
          type:
          - string
          - 'null'
          description: The `resume_after` of the previous response.
      additionalProperties: false
      example:
        filter:
          metadata:
            run: 2027-01
          priority: low
    BulkCancelFilter:
      type: object
      description: All specified fields must match. `{}` matches every payment that the caller can read.
      properties:
        app:
          type:
          - string
          - 'null'
          description: For operator keys only.
        created_after:
          type:
          - string
          - 'null'
          format: date-time
        created_before:
          type:
          - string
          - 'null'
          format: date-time
        customer:
          type:
          - string
          - 'null'
        metadata:
          type:
          - object
          - 'null'
          description: Key-value pairs that the payment's metadata must contain.
          additionalProperties:
            type: string
          propertyNames:
            type: string
        priority:
          oneOf:
          - $ref: '#/components/schemas/Priority'
          - type: 'null'
        reference_prefix:
          type:
          - string
          - 'null'
        vendor:
          type:
          - string
          - 'null'
      additionalProperties: false
    BulkCancelResult:
      type: object
      required:
      - object
      - canceled
      - already_sent
      - resume_after
      properties:
        already_sent:
          type: integer
          description: The number of matching pending payments that were already sent to the vendor. They are not canceled.
          example: 25
          minimum: 0
        canceled:
          type: integer
          example: 48210
          minimum: 0
        object:
          type: string
          example: bulk_cancel
        resume_after:
          type:
          - string
          - 'null'
          description: Set if the 20-second time limit was reached. Repeat the request with this value to continue.
    CircuitState:
      type: string
      description: '`open`: the vendor is unavailable and only probe calls are sent. `recovering`: calls are ramping up.'
      enum:
      - closed
      - open
      - recovering
    DeliveryStatus:
      type: string
      enum:
      - succeeded
      - failed
    ErrorCode:
      type: string
      description: A stable error code that clients can branch on.
      enum:
      - invalid_json
      - idempotency_key_missing
      - idempotency_key_invalid
      - unauthorized
      - invalid_signature
      - forbidden
      - not_found
      - method_not_allowed
      - request_timeout
      - duplicate_reference
      - duplicate_vendor_transaction
      - invalid_state
      - call_in_flight
      - vendor_disagrees
      - resend_unsafe
      - body_too_large
      - invalid_request
      - idempotency_key_reused
      - amount_too_large
      - rate_limited
      - internal_error
      - overloaded
      - database_unavailable
      - vendor_not_loaded
    Event:
      type: object
      description: A state change of an operation, exception or alert. It is also the body of a webhook.
      required:
      - id
      - object
      - type
      - timestamp
      - data
      properties:
        data:
          $ref: '#/components/schemas/EventData'
        id:
          type: string
          example: evt_1801387800000123
        object:
          type: string
          example: event
        timestamp:
          $ref: '#/components/schemas/Timestamp'
        type:
          type: string
          description: |-
            `payment.succeeded`, `.failed`, `.unknown` and `.corrected`, the same for `refund`, `capture` and `cancel`, and
            `payment.requires_action`. For operators also `exception.opened`, `.resolved`, `alert.opened` and `.resolved`.
          example: payment.succeeded
      example:
        id: evt_1801387800000123
        object: event
        type: payment.succeeded
        timestamp: 2027-01-31T09:30:00.000123Z
        data:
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
          created_at: 2027-01-31T09:29:59.788000Z
          updated_at: 2027-01-31T09:30:00.000123Z
          finalized_at: 2027-01-31T09:30:00.000123Z
          expires_at: 2027-02-01T09:29:59.788000Z
    EventData:
      oneOf:
      - $ref: '#/components/schemas/Operation'
      - $ref: '#/components/schemas/Exception'
      - $ref: '#/components/schemas/Alert'
      description: A snapshot of the object at the time of the event.
    EventList:
      type: object
      required:
      - object
      - data
      - has_more
      properties:
        data:
          type: array
          items:
            $ref: '#/components/schemas/Event'
        has_more:
          type: boolean
          description: Whether more objects follow. Pass the last id as `starting_after` to get them.
        object:
          type: string
          example: list
    Exception:
      type: object
      description: An operation that requires manual review.
      required:
      - id
      - object
      - status
      - reason
      - next_step
      - payment_id
      - operation_id
      - operation_kind
      - app
      - vendor
      - vendor_key
      - amount
      - currency
      - vendor_amount
      - vendor_currency
      - last_known_state
      - resend_safe_until
      - assignee
      - note
      - created_at
      - age_seconds
      - resolved_at
      - resolution
      - resolved_by
      properties:
        age_seconds:
          type: integer
          format: int64
          description: The time from creation until now, or until resolution.
          example: 840
          minimum: 0
        amount:
          type: integer
          format: int64
          example: 1999
        app:
          type: string
          example: shop
        assignee:
          type:
          - string
          - 'null'
        created_at:
          $ref: '#/components/schemas/Timestamp'
        currency:
          type: string
          example: USD
        id:
          type: string
          example: exc_0b6c5e1d2f3a4b7c9d8e1f2a3b4c5d6e
        last_known_state:
          $ref: '#/components/schemas/LastKnownState'
        next_step:
          type: string
          description: The recommended operator action.
          example: Find the vendor key in the vendor's dashboard and resolve it, or retry.
        note:
          type:
          - string
          - 'null'
          description: The latest note. All notes are in the operation's attempts.
        object:
          type: string
          example: exception
        operation_id:
          type: string
          example: pay_6f1c2a9e4b7d4c0e8a3f5d2b1c9e7a40
        operation_kind:
          $ref: '#/components/schemas/OperationKind'
        payment_id:
          type: string
          example: pay_6f1c2a9e4b7d4c0e8a3f5d2b1c9e7a40
        reason:
          $ref: '#/components/schemas/ExceptionReason'
        resend_safe_until:
          oneOf:
          - $ref: '#/components/schemas/Timestamp'
            description: When the vendor key expires at the vendor. Null if nothing was sent, or no further send is possible.
          - type: 'null'
        resolution:
          oneOf:
          - $ref: '#/components/schemas/ExceptionResolution'
          - type: 'null'
        resolved_at:
          oneOf:
          - $ref: '#/components/schemas/Timestamp'
          - type: 'null'
        resolved_by:
          type:
          - string
          - 'null'
        status:
          $ref: '#/components/schemas/OpenOrResolved'
        vendor:
          type: string
          example: acme
        vendor_amount:
          type:
          - integer
          - 'null'
          format: int64
          description: The amount that the vendor reported, for a `mismatch` or a `contradiction`.
        vendor_currency:
          type:
          - string
          - 'null'
        vendor_key:
          type: string
          example: 6f1c2a9e-4b7d-4c0e-8a3f-5d2b1c9e7a40
    ExceptionAssignment:
      type: object
      required:
      - assignee
      properties:
        assignee:
          type:
          - string
          - 'null'
          description: Null to unassign.
          maxLength: 255
      additionalProperties: false
      example:
        assignee: finance
    ExceptionDismissal:
      type: object
      properties:
        note:
          type:
          - string
          - 'null'
          maxLength: 2000
      additionalProperties: false
    ExceptionFilter:
      type: object
      description: All specified fields must match.
      properties:
        assignee:
          type:
          - string
          - 'null'
        payment_id:
          type:
          - string
          - 'null'
          description: The payment's own exceptions, and those of its refunds, captures and cancels.
        reason:
          oneOf:
          - $ref: '#/components/schemas/ExceptionReason'
          - type: 'null'
        sort:
          oneOf:
          - $ref: '#/components/schemas/ExceptionOrder'
            description: The sort order of a list. A bulk action always processes the oldest first.
          - type: 'null'
        status:
          oneOf:
          - $ref: '#/components/schemas/OpenOrResolved'
            description: A bulk action accepts only `open`.
          - type: 'null'
        vendor:
          type:
          - string
          - 'null'
      additionalProperties: false
    ExceptionList:
      type: object
      required:
      - object
      - data
      - has_more
      properties:
        data:
          type: array
          items:
            $ref: '#/components/schemas/Exception'
        has_more:
          type: boolean
          description: Whether more objects follow. Pass the last id as `starting_after` to get them.
        object:
          type: string
          example: list
    ExceptionNote:
      type: object
      required:
      - note
      properties:
        note:
          type: string
          maxLength: 2000
          minLength: 1
      additionalProperties: false
      example:
        note: Asked the vendor's support.
    ExceptionOrder:
      type: string
      description: '`largest` compares minor units, whatever the currency.'
      enum:
      - oldest
      - largest
    ExceptionReason:
      type: string
      description: The reason why an operator is required.
      enum:
      - retries_exhausted
      - resend_unsafe
      - expired
      - processing_too_long
      - vendor_changed
      - rejected
      - declined
      - hold_not_released
      - mismatch
      - contradiction
      - provisional_failure
    ExceptionResolution:
      type: string
      description: |-
        How an exception was closed: the operation `settled` automatically, an operator resolved it (`verdict`) or
        `dismissed` it, or it was `superseded` by an exception of higher severity.
      enum:
      - settled
      - verdict
      - dismissed
      - superseded
    Failure:
      type: object
      required:
      - code
      - message
      - decline_code
      - advice
      properties:
        advice:
          oneOf:
          - $ref: '#/components/schemas/FailureAdvice'
          - type: 'null'
        code:
          $ref: '#/components/schemas/FailureCode'
        decline_code:
          type:
          - string
          - 'null'
          description: The vendor's own code.
        message:
          type: string
    FailureAdvice:
      type: string
      description: Whether a new payment with this card may succeed.
      enum:
      - retry_later
      - needs_customer
      - never_retry
    FailureCode:
      type: string
      enum:
      - declined
      - rejected
      - expired
      - canceled
      - operator
    Fallback:
      type: object
      description: A fallback vendor, with its own token for the payment method.
      required:
      - vendor
      - payment_method
      properties:
        customer:
          type:
          - string
          - 'null'
          maxLength: 255
          minLength: 1
        payment_method:
          type: string
          maxLength: 255
          minLength: 1
        vendor:
          type: string
        vendor_options:
          type:
          - object
          - 'null'
          description: Forwarded to this vendor. Required, even as `{}`, if the payment's options have a transfer or splits.
      additionalProperties: false
    FollowUp:
      allOf:
      - type: object
        required:
        - id
        - status
        - source
        - amount
        - currency
        - failure
        - vendor
        - vendor_transaction_id
        - app
        - idempotency_key
        - metadata
        - decided_by
        - version
        - created_at
        - updated_at
        - expires_at
        - finalized_at
        properties:
          amount:
            type: integer
            format: int64
            description: In ISO 4217 minor units.
            example: 1999
          app:
            type: string
            example: shop
          created_at:
            $ref: '#/components/schemas/Timestamp'
          currency:
            type: string
            example: USD
          decided_by:
            type:
            - string
            - 'null'
            description: The operator who set the status by resolving an exception, if any.
          expires_at:
            $ref: '#/components/schemas/Timestamp'
            description: The operation is not sent to a vendor after this time.
          failure:
            oneOf:
            - $ref: '#/components/schemas/Failure'
              description: Set when `status` is `failed`.
            - type: 'null'
          finalized_at:
            oneOf:
            - $ref: '#/components/schemas/Timestamp'
            - type: 'null'
          id:
            type: string
            example: pay_6f1c2a9e4b7d4c0e8a3f5d2b1c9e7a40
          idempotency_key:
            type:
            - string
            - 'null'
            description: Null for the cancel that payonce creates when an authorization expires.
            example: order-1042
          metadata:
            type: object
            additionalProperties:
              type: string
            propertyNames:
              type: string
          source:
            $ref: '#/components/schemas/Source'
          status:
            $ref: '#/components/schemas/OperationStatus'
          updated_at:
            $ref: '#/components/schemas/Timestamp'
          vendor:
            type: string
            example: acme
          vendor_transaction_id:
            type:
            - string
            - 'null'
            example: ch_3PxK2m
          version:
            type: integer
            format: int32
            description: Increases with every change. Of two copies of an object, keep the one with the higher version.
            example: 3
            minimum: 0
      - type: object
        required:
        - object
        - payment_id
        - reason
        properties:
          object:
            $ref: '#/components/schemas/OperationKind'
          payment:
            $ref: '#/components/schemas/PaymentSummary'
            description: 'Only in an event: the payment immediately after this change.'
          payment_id:
            type: string
            example: pay_6f1c2a9e4b7d4c0e8a3f5d2b1c9e7a40
          reason:
            type:
            - string
            - 'null'
      description: A refund, capture or cancel of a payment.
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
        created_at: 2027-02-03T14:05:00.000000Z
        updated_at: 2027-02-03T14:05:00.000000Z
        finalized_at: null
        expires_at: 2027-02-04T14:05:00.000000Z
    FollowUpList:
      type: object
      required:
      - object
      - data
      - has_more
      properties:
        data:
          type: array
          items:
            $ref: '#/components/schemas/FollowUp'
        has_more:
          type: boolean
          description: Whether more objects follow. Pass the last id as `starting_after` to get them.
        object:
          type: string
          example: list
    ImportedPayment:
      type: object
      required:
      - vendor_transaction_id
      - amount
      - currency
      - created_at
      properties:
        amount:
          type: integer
          format: int64
          description: The captured amount, in ISO 4217 minor units.
          maximum: 999999999999
          minimum: 1
        amount_refunded:
          type:
          - integer
          - 'null'
          format: int64
          description: The total of the refunds that were made before the import. Defaults to 0.
          maximum: 999999999999
          minimum: 0
        created_at:
          type: string
          format: date-time
          description: When the payment was made.
        currency:
          type: string
          description: An ISO 4217 code, in either case.
          example: USD
        customer:
          type:
          - string
          - 'null'
          description: The vendor's id of the customer.
          maxLength: 255
          minLength: 1
        metadata:
          type:
          - object
          - 'null'
          description: Up to 50 pairs, with names of up to 40 characters and values of up to 500.
          additionalProperties:
            type: string
          propertyNames:
            type: string
        reference:
          type:
          - string
          - 'null'
          description: Your identifier for the purchase. Unique among the app's payments that have not failed.
          maxLength: 255
          minLength: 1
        vendor:
          type:
          - string
          - 'null'
          description: If omitted, the default vendor is used.
        vendor_transaction_id:
          type: string
          description: 'The vendor''s id of the payment: a PaymentIntent''s id at Stripe, and the `pspReference` at Adyen.'
          maxLength: 255
          minLength: 1
      additionalProperties: false
      example:
        amount: 1999
        created_at: 2026-03-01T10:00:00Z
        currency: USD
        vendor_transaction_id: pi_3PxK2m
    LastKnownState:
      type: object
      required:
      - status
      - last_outcome
      - vendor_said
      - vendor_transaction_id
      - attempts
      properties:
        attempts:
          type: integer
          format: int32
          example: 16
          minimum: 0
        last_outcome:
          oneOf:
          - $ref: '#/components/schemas/AttemptOutcome'
            description: The result of the latest call or webhook.
          - type: 'null'
        status:
          $ref: '#/components/schemas/OperationStatus'
        vendor_said:
          oneOf:
          - $ref: '#/components/schemas/AttemptOutcome'
            description: The latest outcome that the vendor reported for the operation itself.
          - type: 'null'
        vendor_transaction_id:
          type:
          - string
          - 'null'
    NewFollowUp:
      type: object
      properties:
        amount:
          type: integer
          format: int64
          description: In minor units. Defaults to the remaining amount.
          maximum: 999999999999
          minimum: 1
        metadata:
          type:
          - object
          - 'null'
          description: Up to 50 pairs, with names of up to 40 characters and values of up to 500.
          additionalProperties:
            type: string
          propertyNames:
            type: string
        reason:
          type:
          - string
          - 'null'
          maxLength: 255
        vendor_options:
          type:
          - object
          - 'null'
          description: |-
            Forwarded to the vendor with a refund or capture. Required, even as `{}`, to refund or partly capture a payment
            that has a transfer or splits.
      additionalProperties: false
      example:
        amount: 500
    NewPayment:
      type: object
      required:
      - amount
      - currency
      - payment_method
      properties:
        amount:
          type: integer
          format: int64
          description: 'In ISO 4217 minor units: 1999 is 19.99 USD, and 1999 JPY.'
          maximum: 999999999999
          minimum: 1
        capture:
          type:
          - boolean
          - 'null'
          description: '`false` to authorize only.'
        currency:
          type: string
          description: An ISO 4217 code, in either case.
          example: USD
        customer:
          type:
          - string
          - 'null'
          description: The vendor's id of the customer.
          maxLength: 255
          minLength: 1
        description:
          type:
          - string
          - 'null'
          maxLength: 255
        expires_at:
          type:
          - string
          - 'null'
          format: date-time
          description: The payment is not sent to a vendor after this time. Defaults to 24 hours after creation.
        fallbacks:
          type:
          - array
          - 'null'
          items:
            $ref: '#/components/schemas/Fallback'
          description: Tried in order, and only while no vendor can have received the payment.
          maxItems: 5
        metadata:
          type:
          - object
          - 'null'
          description: Up to 50 pairs, with names of up to 40 characters and values of up to 500.
          additionalProperties:
            type: string
          propertyNames:
            type: string
        payment_method:
          type: string
          description: The vendor's token. A card number is rejected.
          maxLength: 255
          minLength: 1
        priority:
          oneOf:
          - $ref: '#/components/schemas/Priority'
          - type: 'null'
        reference:
          type:
          - string
          - 'null'
          description: Your identifier for the purchase. Unique among the app's payments that have not failed.
          maxLength: 255
          minLength: 1
        return_url:
          type:
          - string
          - 'null'
          description: |-
            Indicates that the customer is present, so a 3-D Secure challenge results in a `next_action` instead of a
            decline.
          maxLength: 2048
        vendor:
          type:
          - string
          - 'null'
          description: If omitted, the default vendor is used.
        vendor_options:
          type:
          - object
          - 'null'
          description: Forwarded to the first vendor. They cannot override the amount, currency, token, capture or key.
      additionalProperties: false
      example:
        amount: 1999
        currency: USD
        payment_method: tok_ok
        reference: order-1042
    NewWebhookEndpoint:
      type: object
      required:
      - url
      properties:
        events:
          type:
          - array
          - 'null'
          items:
            type: string
          description: The event types to deliver. Defaults to all types.
          minItems: 1
        headers:
          type:
          - object
          - 'null'
          description: Sent with each delivery, and never returned by the API. At most 20 headers and 8 KiB in total.
          additionalProperties:
            type: string
          propertyNames:
            type: string
        url:
          type: string
          description: Must be a public HTTPS URL, unless the setting `webhooks.allow_networks` includes its address.
          maxLength: 2048
      additionalProperties: false
      example:
        events:
        - payment.succeeded
        - payment.failed
        url: https://shop.example/webhooks
    NextAction:
      oneOf:
      - type: object
        description: 'It is authorized: capture or cancel it.'
        required:
        - type
        properties:
          type:
            type: string
            enum:
            - capture
      - type: object
        description: Send the customer to `url` to authenticate.
        required:
        - url
        - type
        properties:
          type:
            type: string
            enum:
            - redirect
          url:
            type: string
      - type: object
        description: The customer must do something else, such as verify a bank account.
        required:
        - vendor_type
        - details
        - type
        properties:
          details:
            $ref: '#/components/schemas/VendorActionDetails'
          type:
            type: string
            enum:
            - vendor_action
          vendor_type:
            type: string
            description: The vendor's name for the action.
            example: verify_with_microdeposits
      description: What a pending payment waits for.
    OpenOrResolved:
      type: string
      enum:
      - open
      - resolved
    Operation:
      oneOf:
      - $ref: '#/components/schemas/Payment'
      - $ref: '#/components/schemas/FollowUp'
      description: A payment, refund, capture or cancel.
    OperationKind:
      type: string
      enum:
      - payment
      - capture
      - cancel
      - refund
    OperationStatus:
      type: string
      description: '`unknown` means that a call may have moved money and its result is not yet known. It does not mean `failed`.'
      enum:
      - pending
      - unknown
      - succeeded
      - failed
    Payment:
      allOf:
      - type: object
        required:
        - id
        - status
        - source
        - amount
        - currency
        - failure
        - vendor
        - vendor_transaction_id
        - app
        - idempotency_key
        - metadata
        - decided_by
        - version
        - created_at
        - updated_at
        - expires_at
        - finalized_at
        properties:
          amount:
            type: integer
            format: int64
            description: In ISO 4217 minor units.
            example: 1999
          app:
            type: string
            example: shop
          created_at:
            $ref: '#/components/schemas/Timestamp'
          currency:
            type: string
            example: USD
          decided_by:
            type:
            - string
            - 'null'
            description: The operator who set the status by resolving an exception, if any.
          expires_at:
            $ref: '#/components/schemas/Timestamp'
            description: The operation is not sent to a vendor after this time.
          failure:
            oneOf:
            - $ref: '#/components/schemas/Failure'
              description: Set when `status` is `failed`.
            - type: 'null'
          finalized_at:
            oneOf:
            - $ref: '#/components/schemas/Timestamp'
            - type: 'null'
          id:
            type: string
            example: pay_6f1c2a9e4b7d4c0e8a3f5d2b1c9e7a40
          idempotency_key:
            type:
            - string
            - 'null'
            description: Null for the cancel that payonce creates when an authorization expires.
            example: order-1042
          metadata:
            type: object
            additionalProperties:
              type: string
            propertyNames:
              type: string
          source:
            $ref: '#/components/schemas/Source'
          status:
            $ref: '#/components/schemas/OperationStatus'
          updated_at:
            $ref: '#/components/schemas/Timestamp'
          vendor:
            type: string
            example: acme
          vendor_transaction_id:
            type:
            - string
            - 'null'
            example: ch_3PxK2m
          version:
            type: integer
            format: int32
            description: Increases with every change. Of two copies of an object, keep the one with the higher version.
            example: 3
            minimum: 0
      - type: object
        required:
        - object
        - payment_method
        - customer
        - reference
        - description
        - capture
        - priority
        - return_url
        - next_action
        - capture_before
        - amount_captured
        - amount_refunded
        - amount_refundable
        properties:
          amount_captured:
            type: integer
            format: int64
            example: 1999
          amount_refundable:
            type: integer
            format: int64
            description: The captured amount, minus the amounts refunded or reserved for open refunds.
            example: 1999
          amount_refunded:
            type: integer
            format: int64
          capture:
            type: boolean
          capture_before:
            oneOf:
            - $ref: '#/components/schemas/Timestamp'
              description: An authorization that is not captured by this time is canceled.
            - type: 'null'
          customer:
            type:
            - string
            - 'null'
          description:
            type:
            - string
            - 'null'
          next_action:
            oneOf:
            - $ref: '#/components/schemas/NextAction'
            - type: 'null'
          object:
            $ref: '#/components/schemas/OperationKind'
          payment_method:
            type:
            - string
            - 'null'
            description: Null for an imported payment.
            example: tok_ok
          priority:
            $ref: '#/components/schemas/Priority'
          reference:
            type:
            - string
            - 'null'
            example: order-1042
          return_url:
            type:
            - string
            - 'null'
      description: A charge, or an authorization. `succeeded` always means that the amount was captured.
      example:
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
        created_at: 2027-01-31T09:29:59.788000Z
        updated_at: 2027-01-31T09:30:00.000123Z
        finalized_at: 2027-01-31T09:30:00.000123Z
        expires_at: 2027-02-01T09:29:59.788000Z
    PaymentList:
      type: object
      required:
      - object
      - data
      - has_more
      properties:
        data:
          type: array
          items:
            $ref: '#/components/schemas/Payment'
        has_more:
          type: boolean
          description: Whether more objects follow. Pass the last id as `starting_after` to get them.
        object:
          type: string
          example: list
    PaymentSummary:
      type: object
      description: The reference and the totals of a payment.
      required:
      - reference
      - amount
      - amount_captured
      - amount_refunded
      - amount_refundable
      - version
      properties:
        amount:
          type: integer
          format: int64
          example: 1999
        amount_captured:
          type: integer
          format: int64
          example: 1999
        amount_refundable:
          type: integer
          format: int64
          example: 1999
        amount_refunded:
          type: integer
          format: int64
        reference:
          type:
          - string
          - 'null'
          example: order-1042
        version:
          type: integer
          format: int32
          description: The payment's `version`. Of two summaries, keep the one with the higher version.
          example: 4
          minimum: 0
    Priority:
      type: string
      description: '`low` is for batch billing. `normal` payments are sent first.'
      enum:
      - normal
      - low
    Problem:
      type: object
      description: An error response.
      required:
      - title
      - status
      - code
      - detail
      properties:
        code:
          $ref: '#/components/schemas/ErrorCode'
        detail:
          type: string
          description: A human-readable description of the error and how to fix it.
          example: '`amount` must be a whole number of minor units: 1999 for 19.99 USD.'
        param:
          type: string
          description: The field, query parameter or header that caused the error.
          example: amount
        payment_id:
          type: string
          description: 'For `duplicate_reference`: the id of the payment that already has the reference.'
        status:
          type: integer
          format: int32
          example: 422
          minimum: 0
        title:
          type: string
          example: Unprocessable Entity
    Redelivery:
      type: object
      description: Exactly one of `event_id` and `since` is required.
      properties:
        event_id:
          type:
          - string
          - 'null'
        since:
          type:
          - string
          - 'null'
          format: date-time
          description: Redelivers all of the endpoint's events since this time, whether or not they were delivered.
      additionalProperties: false
      example:
        since: 2027-01-01T09:30:00Z
    RefusedAction:
      type: object
      required:
      - id
      - code
      - detail
      properties:
        code:
          $ref: '#/components/schemas/ErrorCode'
        detail:
          type: string
        id:
          type: string
          example: exc_0b6c5e1d2f3a4b7c9d8e1f2a3b4c5d6e
    SecretRotation:
      type: object
      properties:
        overlap_seconds:
          type:
          - integer
          - 'null'
          format: int32
          description: How long deliveries are also signed with the previous secrets. Use 0 if a secret has leaked.
          default: 86400
          maximum: 604800
          minimum: 0
      additionalProperties: false
    Source:
      type: string
      description: |-
        What created an operation: an app's request (`api`), payonce's cancel of an expired authorization (`system`), or
        the `import` of an earlier payment.
      enum:
      - api
      - system
      - import
    Timestamp:
      type: string
      format: date-time
      description: RFC 3339, in UTC, to the microsecond.
      example: 2027-01-31T09:30:00.000000Z
    UnmatchedWebhook:
      type: object
      description: A vendor webhook that matches no operation.
      required:
      - id
      - object
      - vendor
      - event_id
      - event_type
      - vendor_transaction_id
      - summary
      - received_at
      properties:
        event_id:
          type: string
        event_type:
          type: string
        id:
          type: string
          example: vwh_5a1f0c3e9b2d4e6f8a7c1d0b2e3f4a5c
        object:
          type: string
          example: unmatched_webhook
        received_at:
          $ref: '#/components/schemas/Timestamp'
        summary:
          type: string
        vendor:
          type: string
          example: acme
        vendor_transaction_id:
          type:
          - string
          - 'null'
    UnmatchedWebhookList:
      type: object
      required:
      - object
      - data
      - has_more
      properties:
        data:
          type: array
          items:
            $ref: '#/components/schemas/UnmatchedWebhook'
        has_more:
          type: boolean
          description: Whether more objects follow. Pass the last id as `starting_after` to get them.
        object:
          type: string
          example: list
    Vendor:
      type: object
      required:
      - id
      - object
      - name
      - configured
      - circuit
      - paused
      - paused_by
      - backlog
      - oldest_age_seconds
      - unknown
      - polling
      properties:
        backlog:
          type: integer
          format: int64
          description: The number of operations with a vendor call in flight or queued, including polls that are over 5 seconds late.
          example: 12
        circuit:
          $ref: '#/components/schemas/CircuitState'
        configured:
          type: boolean
          description: False if the vendor was removed from the settings but still has open operations.
        id:
          type: string
          description: The same as `name`.
          example: acme
        name:
          type: string
          example: acme
        object:
          type: string
          example: vendor
        oldest_age_seconds:
          type:
          - integer
          - 'null'
          format: int64
          description: The age of the oldest operation in the backlog.
          example: 3
          minimum: 0
        paused:
          type: boolean
        paused_by:
          type:
          - string
          - 'null'
        polling:
          type: integer
          format: int64
          description: The number of operations that are looked up periodically, such as those that the vendor is processing.
        unknown:
          type: integer
          format: int64
          description: The number of operations with the status `unknown`, which may have moved money.
    VendorActionDetails:
      type: object
      description: The vendor's description of the action.
      additionalProperties: {}
      propertyNames:
        type: string
    VendorList:
      type: object
      required:
      - object
      - data
      - has_more
      properties:
        data:
          type: array
          items:
            $ref: '#/components/schemas/Vendor'
        has_more:
          type: boolean
          description: Whether more objects follow. Pass the last id as `starting_after` to get them.
        object:
          type: string
          example: list
    Verdict:
      type: object
      required:
      - outcome
      - note
      properties:
        note:
          type: string
          description: The evidence for the outcome.
          maxLength: 2000
          minLength: 1
        outcome:
          $ref: '#/components/schemas/VerdictOutcome'
        override_vendor:
          type: boolean
          description: Overrides the status that the vendor reports, for example after a charge was reversed manually.
        vendor_transaction_id:
          type:
          - string
          - 'null'
          description: From the vendor's dashboard. A payment cannot be refunded through payonce without one.
      additionalProperties: false
      example:
        note: Not in the vendor's dashboard.
        outcome: failed
    VerdictOutcome:
      type: string
      enum:
      - succeeded
      - failed
    WebhookDelivery:
      type: object
      description: One attempt to deliver an event.
      required:
      - id
      - object
      - event_id
      - event_type
      - number
      - status
      - http_status
      - error
      - started_at
      - duration_ms
      - next_try_at
      properties:
        duration_ms:
          type: integer
          format: int32
        error:
          type:
          - string
          - 'null'
          example: The receiver returned HTTP 503.
        event_id:
          type: string
          example: evt_1801387800000123
        event_type:
          type: string
          example: payment.succeeded
        http_status:
          type:
          - integer
          - 'null'
          format: int32
          example: 503
        id:
          type: string
          example: dlv_1801387800004567
        next_try_at:
          oneOf:
          - $ref: '#/components/schemas/Timestamp'
            description: Null after a success, and when the retries are exhausted.
          - type: 'null'
        number:
          type: integer
          format: int32
          description: The attempt number for this event. It starts at 1, and restarts after a redelivery.
        object:
          type: string
          example: webhook_delivery
        started_at:
          $ref: '#/components/schemas/Timestamp'
        status:
          $ref: '#/components/schemas/DeliveryStatus'
    WebhookDeliveryList:
      type: object
      required:
      - object
      - data
      - has_more
      properties:
        data:
          type: array
          items:
            $ref: '#/components/schemas/WebhookDelivery'
        has_more:
          type: boolean
          description: Whether more objects follow. Pass the last id as `starting_after` to get them.
        object:
          type: string
          example: list
    WebhookEndpoint:
      type: object
      description: A URL that events are sent to.
      required:
      - id
      - object
      - app
      - url
      - events
      - header_names
      - failing
      - created_at
      properties:
        app:
          type:
          - string
          - 'null'
          description: Null for an endpoint that belongs to the operators.
          example: shop
        created_at:
          $ref: '#/components/schemas/Timestamp'
        events:
          type:
          - array
          - 'null'
          items:
            type: string
          description: Null if the endpoint receives every event type available to its owner.
          example:
          - payment.succeeded
        failing:
          type: boolean
          description: Whether an event exhausted its retries and no delivery has succeeded since.
        header_names:
          type: array
          items:
            type: string
          description: The names of the custom headers. Their values are never returned.
          example:
          - x-api-key
        id:
          type: string
          example: we_5b1f0c3e9a7d4e2f8c6b0a1f2e3d4c5b
        object:
          type: string
          example: webhook_endpoint
        secret:
          type: string
          description: Returned only when the endpoint is created or its secret is rotated.
        url:
          type: string
          description: Only the owner reads the path and the query, which may contain a token. Other callers get `/[redacted]`.
          example: https://shop.example/webhooks
    WebhookEndpointList:
      type: object
      required:
      - object
      - data
      - has_more
      properties:
        data:
          type: array
          items:
            $ref: '#/components/schemas/WebhookEndpoint'
        has_more:
          type: boolean
          description: Whether more objects follow. Pass the last id as `starting_after` to get them.
        object:
          type: string
          example: list
  responses:
    Unauthorized:
      description: '`unauthorized`'
      headers:
        X-Request-Id:
          $ref: '#/components/headers/RequestId'
        WWW-Authenticate:
          $ref: '#/components/headers/WwwAuthenticate'
      content:
        application/problem+json:
          schema:
            $ref: '#/components/schemas/Problem'
          examples:
            unauthorized:
              $ref: '#/components/examples/unauthorized'
    Forbidden:
      description: '`forbidden`'
      headers:
        X-Request-Id:
          $ref: '#/components/headers/RequestId'
      content:
        application/problem+json:
          schema:
            $ref: '#/components/schemas/Problem'
          examples:
            forbidden:
              $ref: '#/components/examples/forbidden'
    InternalError:
      description: '`internal_error`'
      headers:
        X-Request-Id:
          $ref: '#/components/headers/RequestId'
      content:
        application/problem+json:
          schema:
            $ref: '#/components/schemas/Problem'
          examples:
            internal_error:
              $ref: '#/components/examples/internal_error'
    OverloadedOrDatabaseUnavailable:
      description: '`overloaded`, `database_unavailable`'
      headers:
        X-Request-Id:
          $ref: '#/components/headers/RequestId'
        Retry-After:
          $ref: '#/components/headers/RetryAfter'
      content:
        application/problem+json:
          schema:
            $ref: '#/components/schemas/Problem'
          examples:
            overloaded:
              $ref: '#/components/examples/overloaded'
            database_unavailable:
              $ref: '#/components/examples/database_unavailable'
    InvalidRequest:
      description: '`invalid_request`'
      headers:
        X-Request-Id:
          $ref: '#/components/headers/RequestId'
      content:
        application/problem+json:
          schema:
            $ref: '#/components/schemas/Problem'
          examples:
            invalid_request:
              $ref: '#/components/examples/invalid_request'
    RateLimited:
      description: '`rate_limited`'
      headers:
        X-Request-Id:
          $ref: '#/components/headers/RequestId'
        Retry-After:
          $ref: '#/components/headers/RetryAfter'
      content:
        application/problem+json:
          schema:
            $ref: '#/components/schemas/Problem'
          examples:
            rate_limited:
              $ref: '#/components/examples/rate_limited'
    InvalidJson:
      description: '`invalid_json`'
      headers:
        X-Request-Id:
          $ref: '#/components/headers/RequestId'
      content:
        application/problem+json:
          schema:
            $ref: '#/components/schemas/Problem'
          examples:
            invalid_json:
              $ref: '#/components/examples/invalid_json'
    RequestTimeout:
      description: '`request_timeout`'
      headers:
        X-Request-Id:
          $ref: '#/components/headers/RequestId'
      content:
        application/problem+json:
          schema:
            $ref: '#/components/schemas/Problem'
          examples:
            request_timeout:
              $ref: '#/components/examples/request_timeout'
    BodyTooLarge:
      description: '`body_too_large`'
      headers:
        X-Request-Id:
          $ref: '#/components/headers/RequestId'
      content:
        application/problem+json:
          schema:
            $ref: '#/components/schemas/Problem'
          examples:
            body_too_large:
              $ref: '#/components/examples/body_too_large'
    NotFound:
      description: '`not_found`'
      headers:
        X-Request-Id:
          $ref: '#/components/headers/RequestId'
      content:
        application/problem+json:
          schema:
            $ref: '#/components/schemas/Problem'
          examples:
            not_found:
              $ref: '#/components/examples/not_found'
    InvalidState:
      description: '`invalid_state`'
      headers:
        X-Request-Id:
          $ref: '#/components/headers/RequestId'
      content:
        application/problem+json:
          schema:
            $ref: '#/components/schemas/Problem'
          examples:
            invalid_state:
              $ref: '#/components/examples/invalid_state'
    InvalidStateOrCallInFlight:
      description: '`invalid_state`, `call_in_flight`'
      headers:
        X-Request-Id:
          $ref: '#/components/headers/RequestId'
      content:
        application/problem+json:
          schema:
            $ref: '#/components/schemas/Problem'
          examples:
            invalid_state:
              $ref: '#/components/examples/invalid_state'
            call_in_flight:
              $ref: '#/components/examples/call_in_flight'
    DuplicateVendorTransactionOrInvalidStateOrCallInFlightOrVendorDisagrees:
      description: '`duplicate_vendor_transaction`, `invalid_state`, `call_in_flight`, `vendor_disagrees`'
      headers:
        X-Request-Id:
          $ref: '#/components/headers/RequestId'
      content:
        application/problem+json:
          schema:
            $ref: '#/components/schemas/Problem'
          examples:
            duplicate_vendor_transaction:
              $ref: '#/components/examples/duplicate_vendor_transaction'
            invalid_state:
              $ref: '#/components/examples/invalid_state'
            call_in_flight:
              $ref: '#/components/examples/call_in_flight'
            vendor_disagrees:
              $ref: '#/components/examples/vendor_disagrees'
    InvalidStateOrCallInFlightOrResendUnsafe:
      description: '`invalid_state`, `call_in_flight`, `resend_unsafe`'
      headers:
        X-Request-Id:
          $ref: '#/components/headers/RequestId'
      content:
        application/problem+json:
          schema:
            $ref: '#/components/schemas/Problem'
          examples:
            invalid_state:
              $ref: '#/components/examples/invalid_state'
            call_in_flight:
              $ref: '#/components/examples/call_in_flight'
            resend_unsafe:
              $ref: '#/components/examples/resend_unsafe'
    InvalidJsonOrIdempotencyKeyMissingOrIdempotencyKeyInvalid:
      description: '`invalid_json`, `idempotency_key_missing`, `idempotency_key_invalid`'
      headers:
        X-Request-Id:
          $ref: '#/components/headers/RequestId'
      content:
        application/problem+json:
          schema:
            $ref: '#/components/schemas/Problem'
          examples:
            invalid_json:
              $ref: '#/components/examples/invalid_json'
            idempotency_key_missing:
              $ref: '#/components/examples/idempotency_key_missing'
            idempotency_key_invalid:
              $ref: '#/components/examples/idempotency_key_invalid'
    DuplicateReference:
      description: '`duplicate_reference`'
      headers:
        X-Request-Id:
          $ref: '#/components/headers/RequestId'
      content:
        application/problem+json:
          schema:
            $ref: '#/components/schemas/Problem'
          examples:
            duplicate_reference:
              $ref: '#/components/examples/duplicate_reference'
    InvalidRequestOrIdempotencyKeyReused:
      description: '`invalid_request`, `idempotency_key_reused`'
      headers:
        X-Request-Id:
          $ref: '#/components/headers/RequestId'
      content:
        application/problem+json:
          schema:
            $ref: '#/components/schemas/Problem'
          examples:
            invalid_request:
              $ref: '#/components/examples/invalid_request'
            idempotency_key_reused:
              $ref: '#/components/examples/idempotency_key_reused'
    OverloadedOrDatabaseUnavailableOrVendorNotLoaded:
      description: '`overloaded`, `database_unavailable`, `vendor_not_loaded`'
      headers:
        X-Request-Id:
          $ref: '#/components/headers/RequestId'
        Retry-After:
          $ref: '#/components/headers/RetryAfter'
      content:
        application/problem+json:
          schema:
            $ref: '#/components/schemas/Problem'
          examples:
            overloaded:
              $ref: '#/components/examples/overloaded'
            database_unavailable:
              $ref: '#/components/examples/database_unavailable'
            vendor_not_loaded:
              $ref: '#/components/examples/vendor_not_loaded'
    DuplicateReferenceOrDuplicateVendorTransaction:
      description: '`duplicate_reference`, `duplicate_vendor_transaction`'
      headers:
        X-Request-Id:
          $ref: '#/components/headers/RequestId'
      content:
        application/problem+json:
          schema:
            $ref: '#/components/schemas/Problem'
          examples:
            duplicate_reference:
              $ref: '#/components/examples/duplicate_reference'
            duplicate_vendor_transaction:
              $ref: '#/components/examples/duplicate_vendor_transaction'
    InvalidRequestOrIdempotencyKeyReusedOrAmountTooLarge:
      description: '`invalid_request`, `idempotency_key_reused`, `amount_too_large`'
      headers:
        X-Request-Id:
          $ref: '#/components/headers/RequestId'
      content:
        application/problem+json:
          schema:
            $ref: '#/components/schemas/Problem'
          examples:
            invalid_request:
              $ref: '#/components/examples/invalid_request'
            idempotency_key_reused:
              $ref: '#/components/examples/idempotency_key_reused'
            amount_too_large:
              $ref: '#/components/examples/amount_too_large'
    InvalidSignature:
      description: '`invalid_signature`'
      headers:
        X-Request-Id:
          $ref: '#/components/headers/RequestId'
      content:
        application/problem+json:
          schema:
            $ref: '#/components/schemas/Problem'
          examples:
            invalid_signature:
              $ref: '#/components/examples/invalid_signature'
  examples:
    unauthorized:
      value:
        title: Unauthorized
        status: 401
        code: unauthorized
        detail: The API key is unknown or revoked.
    forbidden:
      value:
        title: Forbidden
        status: 403
        code: forbidden
        detail: The API key has the role `viewer`, but this route requires `app`.
    internal_error:
      value:
        title: Internal Server Error
        status: 500
        code: internal_error
        detail: An internal error occurred. The cause is in the server's log.
    overloaded:
      value:
        title: Service Unavailable
        status: 503
        code: overloaded
        detail: payonce is overloaded. Send the request again with the same key.
    database_unavailable:
      value:
        title: Service Unavailable
        status: 503
        code: database_unavailable
        detail: 'The database is unavailable. The request may have been committed: send it again with the same key.'
    invalid_request:
      value:
        title: Unprocessable Entity
        status: 422
        code: invalid_request
        detail: '`amount` is required.'
        param: amount
    rate_limited:
      value:
        title: Too Many Requests
        status: 429
        code: rate_limited
        detail: This app has exceeded its `rate_limit`. Send the request again with the same key, after `Retry-After`.
    invalid_json:
      value:
        title: Bad Request
        status: 400
        code: invalid_json
        detail: 'The request body is not valid UTF-8 JSON: trailing comma at line 1 column 17.'
    request_timeout:
      value:
        title: Request Timeout
        status: 408
        code: request_timeout
        detail: Timed out after 10s reading the request body.
    body_too_large:
      value:
        title: Payload Too Large
        status: 413
        code: body_too_large
        detail: The request body exceeds the limit of 64 KiB.
    not_found:
      value:
        title: Not Found
        status: 404
        code: not_found
        detail: No payment with id `pay_6f1c2a9e4b7d4c0e8a3f5d2b1c9e7a40` was found.
    invalid_state:
      value:
        title: Conflict
        status: 409
        code: invalid_state
        detail: The payment has no open authorization.
    call_in_flight:
      value:
        title: Conflict
        status: 409
        code: call_in_flight
        detail: A send is in flight. Retry after it ends.
    duplicate_vendor_transaction:
      value:
        title: Conflict
        status: 409
        code: duplicate_vendor_transaction
        detail: The operation pay_6f1c2a9e4b7d4c0e8a3f5d2b1c9e7a40 already has this `vendor_transaction_id`.
        param: vendor_transaction_id
    vendor_disagrees:
      value:
        title: Conflict
        status: 409
        code: vendor_disagrees
        detail: '`outcome` is `failed`, but the vendor reports `succeeded`. Read the attempt log, and set `override_vendor` to override it.'
    resend_unsafe:
      value:
        title: Conflict
        status: 409
        code: resend_unsafe
        detail: 'A resend is no longer safe: the vendor''s idempotency key or the payment may have expired.'
    idempotency_key_missing:
      value:
        title: Bad Request
        status: 400
        code: idempotency_key_missing
        detail: The `Idempotency-Key` header is required.
        param: Idempotency-Key
    idempotency_key_invalid:
      value:
        title: Bad Request
        status: 400
        code: idempotency_key_invalid
        detail: '`Idempotency-Key` must be 1 to 255 characters.'
        param: Idempotency-Key
    duplicate_reference:
      value:
        title: Conflict
        status: 409
        code: duplicate_reference
        detail: Another payment of this app has this reference, and has not failed.
        param: reference
        payment_id: pay_6f1c2a9e4b7d4c0e8a3f5d2b1c9e7a40
    idempotency_key_reused:
      value:
        title: Unprocessable Entity
        status: 422
        code: idempotency_key_reused
        detail: 'This Idempotency-Key was used for another request: `amount` differs. Use one key for each intent.'
        param: amount
    vendor_not_loaded:
      value:
        title: Service Unavailable
        status: 503
        code: vendor_not_loaded
        detail: This replica does not have the vendor `acme` in its settings. Send the request again with the same key.
    amount_too_large:
      value:
        title: Unprocessable Entity
        status: 422
        code: amount_too_large
        detail: '`amount` exceeds the remaining amount of 1499.'
        param: amount
    invalid_signature:
      value:
        title: Unauthorized
        status: 401
        code: invalid_signature
        detail: The webhook's signature is missing or invalid.
  links:
    read_payment:
      operationId: read_payment
      parameters:
        id: $response.body#/id
    list_payment_attempts:
      operationId: list_payment_attempts
      parameters:
        id: $response.body#/id
    create_cancel:
      operationId: create_cancel
      parameters:
        id: $response.body#/id
    create_capture:
      operationId: create_capture
      parameters:
        id: $response.body#/id
    create_refund:
      operationId: create_refund
      parameters:
        id: $response.body#/id
    read_cancel:
      operationId: read_cancel
      parameters:
        id: $response.body#/id
    list_cancel_attempts:
      operationId: list_cancel_attempts
      parameters:
        id: $response.body#/id
    read_capture:
      operationId: read_capture
      parameters:
        id: $response.body#/id
    list_capture_attempts:
      operationId: list_capture_attempts
      parameters:
        id: $response.body#/id
    read_refund:
      operationId: read_refund
      parameters:
        id: $response.body#/id
    list_refund_attempts:
      operationId: list_refund_attempts
      parameters:
        id: $response.body#/id
    read_webhook_endpoint:
      operationId: read_webhook_endpoint
      parameters:
        id: $response.body#/id
    delete_webhook_endpoint:
      operationId: delete_webhook_endpoint
      parameters:
        id: $response.body#/id
    list_webhook_deliveries:
      operationId: list_webhook_deliveries
      parameters:
        id: $response.body#/id
    redeliver_webhooks:
      operationId: redeliver_webhooks
      parameters:
        id: $response.body#/id
    rotate_webhook_secret:
      operationId: rotate_webhook_secret
      parameters:
        id: $response.body#/id
  securitySchemes:
    api_key:
      type: http
      scheme: bearer
      description: A key from `payonce keys create`, or one that `payonce dev` prints. An app creates and reads its own payments, an operator reads everything and handles exceptions, and a viewer only reads.
  parameters:
    RequestId:
      name: X-Request-Id
      in: header
      description: Your id for this request. It is logged and returned in the response.
      schema:
        type: string
  headers:
    RequestId:
      description: The request's id in payonce's log. It is generated if the request had none.
      required: true
      schema:
        type: string
      example: req_5c1f0e7a9b3d2468
    Location:
      description: The URL of the object.
      required: true
      schema:
        type: string
      example: /v1/payments/pay_6f1c2a9e4b7d4c0e8a3f5d2b1c9e7a40
    IdempotentReplayed:
      description: The idempotency key was already used, so no new object was created.
      required: true
      schema:
        type: string
        enum:
        - 'true'
    RetryAfter:
      description: Seconds to wait before you send the same request again, with the same key.
      required: true
      schema:
        type: integer
      example: 1
    WwwAuthenticate:
      description: The authentication scheme.
      required: true
      schema:
        type: string
        enum:
        - Bearer
tags:
- name: Payments
  description: Charges, and authorizations to capture later.
- name: Refunds
  description: Full and partial refunds of a payment.
- name: Captures
  description: Capturing an authorized payment.
- name: Cancels
  description: Releasing an authorization, or canceling unsent payments.
- name: Events
  description: The ordered, gap-free event feed.
- name: Webhooks
  description: The same events, sent to your own URL.
- name: Exceptions
  description: Operations that require manual review.
- name: Operations
  description: Vendors and alerts.
- name: Health
  description: Probes and metrics. Every replica serves them.
webhooks:
  event:
    post:
      tags:
      - Webhooks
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
        schema:
          type: string
        example: evt_1801387800000123
      - name: webhook-timestamp
        in: header
        required: true
        description: When this delivery was signed, in Unix seconds. Reject old timestamps to prevent replay attacks.
        schema:
          type: integer
          format: int64
        example: 1801387800
      - name: webhook-signature
        in: header
        required: true
        description: Space-separated signatures, of which one must match. Each is `v1,` and the base64 of the HMAC-SHA256 of `ID.TIMESTAMP.BODY`. The key is the endpoint's secret after `whsec_`, decoded from base64.
        schema:
          type: string
        example: v1,K7mQ2xw0c5fJp1u9ZrT3vYb8nH4sLd6eAoG0iWqXyCE=
      - name: traceparent
        in: header
        description: W3C trace context, if the operation has one.
        schema:
          type: string
      - name: tracestate
        in: header
        description: The `tracestate` of the request that created the operation, truncated to 512 bytes.
        schema:
          type: string
      requestBody:
        required: true
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/Event'
      responses:
        2XX:
          description: The receiver has stored the event.
        default:
          description: Any other response, or a timeout, is retried on `webhooks.schedule`. Redirects are not followed.
