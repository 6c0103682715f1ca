# Give this the cloud role that may read the photos and layers, or put AWS keys in the secret.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tochi-web
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tochi-web
spec:
  replicas: 2
  selector:
    matchLabels: { app: tochi-web }
  template:
    metadata:
      labels: { app: tochi-web }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9090"
    spec:
      serviceAccountName: tochi-web
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: web
          image: tochi
          args: [serve, --threads, "2", --metrics-listen, "0.0.0.0:9090"]
          envFrom:
            - configMapRef: { name: tochi }
            - secretRef: { name: tochi-web }
          ports: [{ name: http, containerPort: 8080 }, { name: metrics, containerPort: 9090 }]
          livenessProbe:
            httpGet: { path: /health, port: http }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /ready, port: http }
            timeoutSeconds: 5
          lifecycle:
            # Requests still arrive while the service learns that the pod is going.
            preStop:
              exec: { command: [sleep, "5"] }
          resources:
            requests: { cpu: 500m, memory: 1Gi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts: [{ name: scratch, mountPath: /tmp }]
      volumes:
        - name: scratch
          emptyDir: { sizeLimit: 1Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: tochi-web
spec:
  selector: { app: tochi-web }
  ports: [{ port: 80, targetPort: http }]
