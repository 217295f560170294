# Temporal on PostgreSQL, its Web UI, an S3 server with the bucket "lake", and lanceflow workers.
# The passwords are public, so the ports are published on loopback only. See docs/operations.md.
#
#   docker compose up --detach --scale worker=3
name: lanceflow

x-check: &check
  interval: 5s
  timeout: 5s
  retries: 24

x-s3-keys: &s3-keys
  AWS_ACCESS_KEY_ID: lanceflow
  AWS_SECRET_ACCESS_KEY: lanceflow-secret

services:
  postgres:
    image: postgres:16.10
    restart: unless-stopped
    environment: {POSTGRES_USER: temporal, POSTGRES_PASSWORD: temporal}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      <<: *check
      # By TCP, because the server that initialises a new volume listens only on a socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, temporal]

  schema:
    image: temporalio/admin-tools:1.30.1
    depends_on:
      postgres: {condition: service_healthy}
    environment: {SQL_PLUGIN: postgres12, SQL_HOST: postgres, SQL_PORT: "5432", SQL_USER: temporal, SQL_PASSWORD: temporal}
    entrypoint: [sh, -ec]
    command:
      - |
        migrate() {
          temporal-sql-tool --db "$$1" create
          temporal-sql-tool --db "$$1" setup-schema -v 0.0
          temporal-sql-tool --db "$$1" update-schema -d "/etc/temporal/schema/postgresql/v12/$$2/versioned"
        }
        migrate temporal temporal
        migrate temporal_visibility visibility

  temporal:
    image: temporalio/server:1.30.1
    restart: unless-stopped
    depends_on:
      schema: {condition: service_completed_successfully}
    environment:
      DB: postgres12
      DB_PORT: "5432"
      POSTGRES_SEEDS: postgres
      POSTGRES_USER: temporal
      POSTGRES_PWD: temporal
      BIND_ON_IP: 0.0.0.0
      DYNAMIC_CONFIG_FILE_PATH: /etc/temporal/dynamic.yaml
    configs: [{source: temporal, target: /etc/temporal/dynamic.yaml}]
    ports: ["127.0.0.1:7233:7233"]
    healthcheck:
      <<: *check
      test: [CMD, nc, -z, 127.0.0.1, "7233"]

  namespace:
    image: temporalio/admin-tools:1.30.1
    depends_on:
      temporal: {condition: service_healthy}
    environment: {TEMPORAL_ADDRESS: "temporal:7233"}
    entrypoint: [sh, -ec]
    command:
      - |
        until temporal operator namespace describe --namespace default; do
          temporal operator namespace create --namespace default --retention 168h || sleep 1
        done

  ui:
    image: temporalio/ui:2.55.0
    restart: unless-stopped
    depends_on:
      namespace: {condition: service_completed_successfully}
    environment: {TEMPORAL_ADDRESS: "temporal:7233", TEMPORAL_CSRF_COOKIE_INSECURE: "true"}
    ports: ["127.0.0.1:8233:8080"]
    healthcheck:
      <<: *check
      test: [CMD, nc, -z, 127.0.0.1, "8080"]

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    environment: *s3-keys
    entrypoint: [weed]
    command: [server, -dir=/data, -ip=s3, -ip.bind=0.0.0.0, -s3, -s3.port=8333, -s3.port.iceberg=0,
      -master.port=9333, -master.peers=none, -master.telemetry=false, -master.volumeSizeLimitMB=1024, -volume.max=1000]
    volumes: ["s3:/data"]
    ports: ["127.0.0.1:8333:8333"]
    healthcheck:
      <<: *check
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]

  bucket:
    image: chrislusf/seaweedfs:4.18
    depends_on:
      s3: {condition: service_healthy}
    entrypoint: [sh, -ec]
    command:
      - |
        until echo s3.bucket.list | weed shell -master=s3:9333 | grep -w lake; do
          echo s3.bucket.create -name lake | weed shell -master=s3:9333 || sleep 1
        done

  worker:
    build: .
    restart: unless-stopped
    depends_on:
      namespace: {condition: service_completed_successfully}
      bucket: {condition: service_completed_successfully}
    command: [worker, --allow, "s3://lake", --metrics-address, "0.0.0.0:9090", --log-json]
    environment:
      <<: *s3-keys
      AWS_ENDPOINT_URL: "http://s3:8333"
      AWS_ALLOW_HTTP: "true"
      TEMPORAL_ADDRESS: "temporal:7233"
    # Longer than the worker's --drain-timeout.
    stop_grace_period: 35s
    deploy: {replicas: 2}
    healthcheck:
      <<: *check
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/metrics"]

configs:
  temporal:
    content: |
      frontend.enableServerVersionCheck: [{value: false}]

volumes:
  postgres:
  s3:
