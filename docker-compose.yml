# A lab on one machine. First: (umask 077; scripts/make-secrets > .env)

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

x-loopwright: &loopwright
  <<: *confined
  image: loopwright:latest
  # On disk and each container's own: uploads and jobs' folders are large, and probes read a file here.
  volumes: [/var/lib/loopwright, /tmp]
  networks: [backend]
  mem_limit: 512m
  stop_grace_period: 30s
  depends_on:
    migrate: {condition: service_completed_successfully}
    redis: {condition: service_healthy}

x-as-owner: &as-owner
  LOOPWRIGHT_DATABASE_URL: postgresql://loopwright:${POSTGRES_PASSWORD:?run scripts/make-secrets}@postgres:5432/loopwright
  LOOPWRIGHT_BROKER_URL: &broker redis://:${REDIS_PASSWORD:?run scripts/make-secrets}@redis:6379/0

x-as-worker: &as-worker
  LOOPWRIGHT_DATABASE_URL: postgresql://loopwright_worker:${WORKER_PASSWORD:?run scripts/make-secrets}@postgres:5432/loopwright
  LOOPWRIGHT_BROKER_URL: *broker

x-health: &health
  interval: 30s
  timeout: 20s
  start_period: 2m
  retries: 3

x-worker: &worker
  <<: *loopwright
  # Above the sandbox's own caps, so that those end a greedy job first.
  mem_limit: 10g
  pids_limit: 2048
  healthcheck:
    <<: *health
    test: [CMD, loopwright, worker, --check]

services:
  postgres:
    <<: *confined
    image: postgres:15-bookworm
    user: postgres
    environment:
      POSTGRES_USER: loopwright
      POSTGRES_DB: loopwright
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run scripts/make-secrets}
    volumes: ["database:/var/lib/postgresql/data", /var/run/postgresql, /tmp]
    shm_size: 256m
    networks: [backend]
    healthcheck:
      # Over TCP, since the server that sets up a new database listens only on its socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --port, "5432", --username, loopwright]
      interval: 5s
      start_period: 1m

  redis:
    <<: *confined
    image: redis:7-bookworm
    user: redis
    # It only wakes workers, so it keeps nothing.
    command: [redis-server, --port, "6379", --save, "", --requirepass, "${REDIS_PASSWORD:?run scripts/make-secrets}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?run scripts/make-secrets}
    networks: [backend]
    healthcheck:
      test: [CMD, redis-cli, -e, -p, "6379", ping]
      interval: 5s

  migrate:
    <<: *loopwright
    build: .
    command: [db, upgrade, --worker-role, loopwright_worker]
    environment:
      <<: *as-owner
      LOOPWRIGHT_WORKER_PASSWORD: ${WORKER_PASSWORD:?run scripts/make-secrets}
    restart: "no"
    depends_on:
      postgres: {condition: service_healthy}

  api:
    <<: *loopwright
    command: [serve, --host, 0.0.0.0, --port, "8000"]
    environment: *as-owner
    networks: [backend, frontend]
    # Tokens travel in the clear: open this to other machines only behind a proxy that adds TLS.
    ports: ["${API_ADDRESS:-127.0.0.1:8000}:8000"]
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:8000/readyz')"]

  reconciler:
    <<: *loopwright
    command: [reconciler]
    environment: *as-owner
    healthcheck:
      <<: *health
      test: [CMD, loopwright, reconciler, --check]

  # It takes the measuring lock, so the worker waits while it trains.
  trainer:
    <<: *loopwright
    command: [trainer]
    environment:
      <<: *as-owner
      LOOPWRIGHT_MEASURING_LOCK: /run/loopwright/measuring.lock
    volumes: [/var/lib/loopwright, /tmp, "measuring:/run/loopwright"]
    mem_limit: 4g
    healthcheck:
      <<: *health
      test: [CMD, loopwright, trainer, --check]

  static-worker:
    <<: *worker
    command: [worker, --static]
    environment: *as-worker

  worker:
    <<: *worker
    command: [worker, --kind, "${KIND:-cpu}", --target, "${TARGET:-cpu}"]
    environment:
      <<: *as-worker
      LOOPWRIGHT_MEASURING_LOCK: /run/loopwright/measuring.lock
    volumes: [/var/lib/loopwright, /tmp, "measuring:/run/loopwright"]

networks:
  frontend: {}
  backend: {internal: true}

volumes:
  database: {}
  measuring: {}
