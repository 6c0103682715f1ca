# Give this the cloud role that may read and write the bucket, or put AWS keys in the secret.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tochi-worker
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tochi-worker
spec:
  replicas: 2
  selector:
    matchLabels: { app: tochi-worker }
  template:
    metadata:
      labels: { app: tochi-worker }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9090"
    spec:
      serviceAccountName: tochi-worker
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: worker
          image: tochi
          args: [worker, --threads, "2", --memory, 3GB, --listen, "0.0.0.0:9090"]
          envFrom:
            - configMapRef: { name: tochi }
            - secretRef: { name: tochi-worker }
          ports: [{ name: http, containerPort: 9090 }]
          livenessProbe:
            httpGet: { path: /health, port: http }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /ready, port: http }
            timeoutSeconds: 5
          resources:
            requests: { cpu: "2", memory: 3Gi }
            limits: { memory: 5Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts: [{ name: scratch, mountPath: /tmp }]
      volumes:
        - name: scratch
          emptyDir: { sizeLimit: 50Gi }
