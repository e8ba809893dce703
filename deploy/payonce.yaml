# Set the image and the vendor, and create the secret `payonce` first. See docs/deployment.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: payonce
data:
  PAYONCE__DATABASE__URL_FILE: /secrets/database-url
  PAYONCE__VENDORS__ACME__KIND: http
  PAYONCE__VENDORS__ACME__BASE_URL: https://api.acme.example
  PAYONCE__VENDORS__ACME__API_KEY_FILE: /secrets/acme-api-key
  # These two settings must match the vendor's behavior: they determine when a resend is safe.
  PAYONCE__VENDORS__ACME__KEY_WINDOW: 0s
  PAYONCE__VENDORS__ACME__LOOKUP: "false"
  PAYONCE__VENDORS__ACME__TIMEOUT: 20s
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: payonce
spec:
  replicas: 2
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: { app.kubernetes.io/name: payonce }
  template:
    metadata:
      labels: { app.kubernetes.io/name: payonce }
    spec:
      # 5 s of preStop, 5 s for requests, the longest vendor timeout (20 s), 5 s to record results, and a 10 s margin.
      terminationGracePeriodSeconds: 45
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: payonce }
      containers:
        - name: payonce
          image: registry.example.com/payonce:0.1.0
          args: [serve, --no-migrate]
          envFrom:
            - configMapRef: { name: payonce }
          ports:
            - { name: http, containerPort: 8080 }
          volumeMounts:
            - { name: secrets, mountPath: /secrets, readOnly: true }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 1
            failureThreshold: 60
          # Does not check the database: a restart would not restore it, and would interrupt vendor calls.
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 4
          lifecycle:
            # payonce closes its port on SIGTERM, so wait for the Service to stop routing to it.
            preStop:
              sleep: { seconds: 5 }
          resources:
            requests: { cpu: 500m, memory: 256Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
      volumes:
        - name: secrets
          secret:
            secretName: payonce
            defaultMode: 288 # 0440
---
apiVersion: v1
kind: Service
metadata:
  name: payonce
spec:
  selector: { app.kubernetes.io/name: payonce }
  ports:
    - { name: http, port: 80, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: payonce
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: payonce }
