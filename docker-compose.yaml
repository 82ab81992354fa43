# Airflow on Celery, with Azurite as the store. `make compose` writes the secrets to .env and starts it.
# docs/deploy.md lists what .env may set.
name: shardmill

x-airflow: &airflow
  image: shardmill
  pull_policy: never # `migrate` builds it.
  init: true
  restart: unless-stopped
  environment: &environment
    AIRFLOW__CORE__EXECUTOR: CeleryExecutor
    AIRFLOW__CORE__LOAD_EXAMPLES: "false"
    AIRFLOW__CORE__FERNET_KEY: ${FERNET_KEY:?run make .env}
    AIRFLOW__CORE__EXECUTION_API_SERVER_URL: http://api-server:8080/execution/
    AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS: admin:admin
    AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE: /home/airflow/passwords.json
    AIRFLOW__API__SECRET_KEY: ${API_SECRET_KEY:?run make .env}
    AIRFLOW__API_AUTH__JWT_SECRET: ${JWT_SECRET:?run make .env}
    AIRFLOW__DATABASE__SQL_ALCHEMY_CONN: postgresql+psycopg://airflow:${POSTGRES_PASSWORD:?run make .env}@postgres/airflow
    AIRFLOW__CELERY__RESULT_BACKEND: db+postgresql+psycopg://airflow:${POSTGRES_PASSWORD}@postgres/airflow
    AIRFLOW__CELERY__BROKER_URL: redis://:${REDIS_PASSWORD:?run make .env}@redis:6379/0
    # A task without a heartbeat for this many seconds is considered lost, and is retried.
    AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT: "90"
    # Requeues a task that a dead worker reserved but never started. A task that is only waiting is requeued too, often.
    AIRFLOW__SCHEDULER__TASK_QUEUED_TIMEOUT: "180"
    AIRFLOW__SCHEDULER__TASK_QUEUED_TIMEOUT_CHECK_INTERVAL: "30"
    AIRFLOW__SCHEDULER__NUM_STUCK_IN_QUEUED_RETRIES: "500"
    # Longer than a task's execution timeout, so Redis never redelivers a running task.
    AIRFLOW__CELERY_BROKER_TRANSPORT_OPTIONS__VISIBILITY_TIMEOUT: "90000"
    # Airflow's default, one second, fails tasks when the machine is busy.
    AIRFLOW__CELERY__OPERATION_TIMEOUT: "30"
    # The default starts a process per core at each poll.
    AIRFLOW__CELERY__SYNC_PARALLELISM: "1"
    AIRFLOW__CELERY__WORKER_CONCURRENCY: ${TASKS_PER_WORKER:-2}
    # Tasks beyond the workers' capacity wait in the scheduler, which orders them by priority, and not in Redis.
    AIRFLOW__CORE__PARALLELISM: ${TASKS_AT_ONCE:-4}
    AIRFLOW_CONN_WASB_DEFAULT: >-
      {"conn_type": "wasb", "extra": {"connection_string":
      "${AZURE_STORAGE_CONNECTION_STRING:-DefaultEndpointsProtocol=http;AccountName=shardmill;AccountKey=${AZURITE_KEY};BlobEndpoint=http://azurite:10000/shardmill}"}}
    SHARDMILL_STORE: ${SHARDMILL_STORE:-az://datasets/shardmill}
    SHARDMILL_CORPORA: /corpora
    HF_TOKEN: ${HF_TOKEN:-}
    SHARDMILL_SOURCE_POOL: shardmill_source
    # Per task. By default, every task would use every core.
    SHARDMILL_THREADS: ${SHARDMILL_THREADS:-1}
    SHARDMILL_MEMORY: ${SHARDMILL_MEMORY:-1500MB}
  volumes:
    - ${SHARDMILL_CORPORA:-./include/corpora}:/corpora:ro
    - logs:/home/airflow/airflow/logs
  depends_on: &depends_on
    migrate: {condition: service_completed_successfully}
    redis: {condition: service_started}
    azurite: {condition: service_started}

services:
  postgres:
    image: postgres:16
    restart: unless-stopped
    environment:
      POSTGRES_USER: airflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, airflow]
      interval: 3s
      retries: 20

  redis:
    image: redis:7.2
    restart: unless-stopped
    command: [redis-server, --requirepass, "${REDIS_PASSWORD}"]

  azurite:
    image: mcr.microsoft.com/azure-storage/azurite:3.38.0
    restart: unless-stopped
    command: [azurite-blob, --blobHost, 0.0.0.0, --location, /data, --skipApiVersionCheck, --disableTelemetry, --disableProductStyleUrl, --silent]
    environment:
      AZURITE_ACCOUNTS: shardmill:${AZURITE_KEY:?run make .env}
    ports: ["127.0.0.1:10000:10000"]
    volumes: [azurite:/data]

  migrate:
    <<: *airflow
    build: .
    pull_policy: build
    restart: "no"
    command:
      - sh
      - -c
      - airflow db migrate && airflow pools set shardmill_source ${SOURCE_TASKS:-2} "Tasks that list or download a source."
    depends_on:
      postgres: {condition: service_healthy}

  api-server:
    <<: *airflow
    environment:
      <<: *environment
      ADMIN_PASSWORD: ${ADMIN_PASSWORD:?run make .env}
    command: [sh, -c, 'printf ''{"admin": "%s"}'' "$$ADMIN_PASSWORD" > passwords.json && exec airflow api-server']
    ports: ["127.0.0.1:8080:8080"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8080/api/v2/version')"]
      interval: 5s
      start_period: 2m

  scheduler:
    <<: *airflow
    command: [airflow, scheduler, --skip-serve-logs]

  dag-processor:
    <<: *airflow
    command: [airflow, dag-processor]

  worker:
    <<: *airflow
    command: [airflow, celery, worker, --skip-serve-logs]
    deploy:
      replicas: ${WORKERS:-2}
    depends_on:
      <<: *depends_on
      api-server: {condition: service_healthy}

volumes:
  postgres:
  azurite:
  logs:
