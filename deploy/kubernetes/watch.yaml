apiVersion: batch/v1
kind: CronJob
metadata:
  name: tochi-watch
spec:
  schedule: "17 4 * * *"
  timeZone: Asia/Tokyo
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      # A publisher that is down is asked again the next day.
      backoffLimit: 0
      template:
        spec:
          serviceAccountName: tochi-worker
          restartPolicy: Never
          securityContext:
            runAsNonRoot: true
            seccompProfile: { type: RuntimeDefault }
          containers:
            - name: watch
              image: tochi
              args: [watch, check, --log, json]
              envFrom:
                - configMapRef: { name: tochi }
                - secretRef: { name: tochi-worker }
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
