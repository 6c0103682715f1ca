# Set your image and your bucket here. docs/operations.md lists the three secrets.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [migrate.yaml, worker.yaml, web.yaml, watch.yaml]
images:
  - name: tochi
    newName: tochi
    newTag: 0.1.0
configMapGenerator:
  - name: tochi
    literals:
      - TOCHI_PAYLOADS=s3://your-bucket/payloads
      - TOCHI_PHOTOS=s3://your-bucket/photos
      - TOCHI_LAYERS=s3://your-bucket/layers
      - AWS_REGION=ap-northeast-1
      # The default of each TOCHI_DATABASE_URL, which must then name its sslrootcert.
      - PGSSLMODE=verify-full
      # The ingress. Narrow this to its network if visitors also have private addresses.
      - TOCHI_TRUSTED_PROXIES=10.0.0.0/8,172.16.0.0/12,192.168.0.0/16
