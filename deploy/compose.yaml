# One machine with PostgreSQL, S3, two workers and a server. docs/operations.md says how to run it.
# PostgreSQL is reachable only on the private network of these containers, so it is used without TLS.
name: tochi

x-tochi: &tochi
  image: tochi
  build: ..
  read_only: true
  # Scratch space. An archive can be larger than the memory, so this is no tmpfs.
  volumes: [/tmp]

x-stores: &stores
  TOCHI_PHOTOS: s3://tochi/photos
  TOCHI_LAYERS: s3://tochi/layers
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_ACCESS_KEY_ID: tochi
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?}

x-ready: &ready
  migrate: { condition: service_completed_successfully }
  bucket: { condition: service_completed_successfully }

services:
  postgres:
    image: postgres:15
    command: [-c, shared_buffers=1GB, -c, max_wal_size=8GB]
    shm_size: 256m
    environment:
      POSTGRES_DB: tochi
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1]
      interval: 2s
      retries: 30
    restart: unless-stopped

  s3:
    image: chrislusf/seaweedfs:4.18
    command: [server, -s3, -ip=s3, -volume.max=0, -master.volumeSizeLimitMB=1024]
    environment:
      AWS_ACCESS_KEY_ID: tochi
      AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?}
    volumes: [s3:/data]
    healthcheck:
      test: [CMD, wget, -qO-, "http://s3:8333/healthz"]
      interval: 2s
      retries: 60
    restart: unless-stopped

  bucket:
    image: chrislusf/seaweedfs:4.18
    entrypoint: [sh, -c, "echo s3.bucket.create -name tochi | weed shell -master s3:9333"]
    depends_on:
      s3: { condition: service_healthy }

  bootstrap:
    <<: *tochi
    command: [db, bootstrap]
    environment:
      TOCHI_DATABASE_URL: postgres://postgres@postgres/tochi?sslmode=disable
      PGPASSWORD: ${POSTGRES_PASSWORD:?}
      TOCHI_WEB_PASSWORD: ${WEB_PASSWORD:?}
      TOCHI_WORKER_PASSWORD: ${WORKER_PASSWORD:?}
      TOCHI_MIGRATOR_PASSWORD: ${MIGRATOR_PASSWORD:?}
    depends_on:
      postgres: { condition: service_healthy }

  migrate:
    <<: *tochi
    command: [db, migrate]
    environment:
      TOCHI_DATABASE_URL: postgres://tochi_migrator@postgres/tochi?sslmode=disable
      PGPASSWORD: ${MIGRATOR_PASSWORD:?}
    depends_on:
      bootstrap: { condition: service_completed_successfully }

  worker:
    <<: *tochi
    command: [worker, --listen, "0.0.0.0:9090", --watch-every, 24h]
    environment:
      <<: *stores
      TOCHI_PAYLOADS: s3://tochi/payloads
      TOCHI_DATABASE_URL: postgres://tochi_worker@postgres/tochi?sslmode=disable
      PGPASSWORD: ${WORKER_PASSWORD:?}
    # Publishers' keys, such as TOCHI_EDINET_KEY.
    env_file: [{ path: publishers.env, required: false }]
    depends_on: *ready
    deploy: { replicas: 2 }
    stop_grace_period: 30s
    restart: unless-stopped

  web:
    <<: *tochi
    command: [serve, --metrics-listen, "0.0.0.0:9090"]
    environment:
      <<: *stores
      TOCHI_DATABASE_URL: postgres://tochi_web@postgres/tochi?sslmode=disable
      PGPASSWORD: ${WEB_PASSWORD:?}
      # The container does not listen on loopback, so it checks the Host header only if this is set.
      TOCHI_ALLOWED_HOSTS: ${ALLOWED_HOSTS:-localhost}
      # A reverse proxy on this machine arrives from the gateway of the containers' network.
      TOCHI_TRUSTED_PROXIES: ${TRUSTED_PROXIES:-172.16.0.0/12,192.168.0.0/16}
    ports: ["127.0.0.1:8080:8080"]
    depends_on: *ready
    stop_grace_period: 15s
    restart: unless-stopped

volumes:
  postgres:
  s3:
