# Workers and servers exit, and are started again, until this has finished.
apiVersion: batch/v1
kind: Job
metadata:
  name: tochi-migrate
spec:
  # A job cannot be changed, so it makes way for the next version's.
  ttlSecondsAfterFinished: 600
  template:
    spec:
      restartPolicy: OnFailure
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: migrate
          image: tochi
          args: [db, migrate]
          envFrom:
            - configMapRef: { name: tochi }
            - secretRef: { name: tochi-migrator }
          resources:
            requests: { cpu: 100m, memory: 256Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts: [{ name: scratch, mountPath: /tmp }]
      volumes:
        - name: scratch
          emptyDir: { sizeLimit: 1Gi }
