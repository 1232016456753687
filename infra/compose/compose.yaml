# MLflow on PostgreSQL and SeaweedFS, for one machine. docs/operations.md says how to start it.
name: whosaid

x-object-keys: &object-keys
  AWS_ACCESS_KEY_ID: ${OBJECTS_ACCESS_KEY:?run infra/new-secrets > infra/compose/.env}
  AWS_SECRET_ACCESS_KEY: ${OBJECTS_SECRET_KEY:?run infra/new-secrets > infra/compose/.env}

services:
  postgres:
    image: postgres:18
    restart: unless-stopped
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_PASSWORD: &database-password ${DATABASE_PASSWORD:?run infra/new-secrets > infra/compose/.env}
    volumes: ["database:/var/lib/postgresql"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=mlflow]
      interval: 3s
      retries: 30

  objects:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    # Only the S3 port asks for keys, so the others stay inside the container.
    command: [server, -dir=/data, -ip=127.0.0.1, -ip.bind=127.0.0.1, -volume.max=0, -master.volumeSizeLimitMB=1024,
              -s3, -s3.ip.bind=0.0.0.0, -s3.port.iceberg=0]
    environment: *object-keys
    volumes: ["objects:/data"]
    ports: ["127.0.0.1:8333:8333"]

  mlflow:
    build: {context: ../.., dockerfile: docker/Dockerfile, target: mlflow}
    restart: unless-stopped
    command: [--host=0.0.0.0, --port=5000, "--allowed-hosts=localhost:5000,127.0.0.1:5000"]
    environment:
      <<: *object-keys
      AWS_ENDPOINT_URL: http://objects:8333
      ARTIFACTS: s3://whosaid/mlflow
      CREATE_BUCKET: "true"
      EXPIRE_AFTER_DAYS: ${EXPIRE_AFTER_DAYS:-}
      PGHOST: postgres
      PGUSER: mlflow
      PGDATABASE: mlflow
      PGPASSWORD: *database-password
    ports: ["127.0.0.1:5000:5000"]
    depends_on:
      postgres: {condition: service_healthy}
      objects: {condition: service_started}

volumes:
  database:
  objects:
