# Run this job to completion before each rollout of payonce.yaml, with the same image. See docs/deployment.md.
apiVersion: batch/v1
kind: Job
metadata:
  name: payonce-migrate
  labels: { app.kubernetes.io/name: payonce-migrate }
spec:
  backoffLimit: 3
  ttlSecondsAfterFinished: 86400
  template:
    metadata:
      labels: { app.kubernetes.io/name: payonce-migrate }
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: migrate
          image: registry.example.com/payonce:0.1.0
          args: [migrate]
          env:
            - { name: PAYONCE__DATABASE__URL_FILE, value: /secrets/database-url }
          volumeMounts:
            - { name: secrets, mountPath: /secrets, readOnly: true }
          resources:
            requests: { cpu: 100m, memory: 64Mi }
            limits: { memory: 256Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
      volumes:
        - name: secrets
          secret:
            secretName: payonce
            defaultMode: 288 # 0440
            items: [{ key: database-url, path: database-url }]
