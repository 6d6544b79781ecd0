# Copy env.example to .env beside this file, fill it in, and run `docker compose up --detach --build`.
name: dosefarm

x-dosefarm: &dosefarm
  image: dosefarm
  pull_policy: never
  restart: unless-stopped
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  env_file: .env
  environment:
    DATABASE_URL: postgres://dosefarm:${POSTGRES_PASSWORD:?}@postgres/dosefarm
    REDIS_URL: redis://redis
    SECRET_KEY: ${SECRET_KEY:?}
    ALLOWED_HOSTS: ${ALLOWED_HOSTS:?}
  depends_on:
    migrate: { condition: service_completed_successfully }
    redis: { condition: service_started }

services:
  proxy:
    image: caddy:2
    restart: unless-stopped
    ports: ["80:80", "443:443"]
    environment:
      ALLOWED_HOSTS: ${ALLOWED_HOSTS:?}
      UPSTREAM: web:8000
    volumes: ["./Caddyfile:/etc/caddy/Caddyfile:ro", "certificates:/data"]
    depends_on: [web]

  migrate:
    <<: *dosefarm
    build: { context: .., dockerfile: deploy/Dockerfile }
    pull_policy: build
    command: dosefarm migrate
    restart: "no"
    volumes: ["backups:/backups"]
    depends_on:
      postgres: { condition: service_healthy }

  web:
    <<: *dosefarm
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - >-
          import os, urllib.request as web;
          web.urlopen(web.Request('http://127.0.0.1:8000/health/ready',
          headers={'Host': os.environ['ALLOWED_HOSTS'].split(',')[0]}))
      start_period: 3m

  beat:
    <<: *dosefarm
    command: celery --app config.celery beat

  housekeeping:
    <<: *dosefarm
    command: celery --app config.celery worker --queues housekeeping --concurrency 1

  refits:
    <<: *dosefarm
    command: celery --app config.celery worker --queues refits --concurrency 2

  imports:
    <<: *dosefarm
    command: celery --app config.celery worker --queues imports --concurrency 1

  studies:
    <<: *dosefarm
    command: celery --app config.celery worker --queues studies --concurrency 2

  postgres:
    image: postgres:17
    restart: unless-stopped
    shm_size: 1g
    # An error's detail and its statement can quote a record, so neither is logged.
    command: postgres -c log_error_verbosity=terse -c log_min_error_statement=panic
    environment:
      POSTGRES_USER: dosefarm
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, dosefarm]
      interval: 5s

  # It only wakes the workers, and keeps nothing that lasts.
  redis:
    image: redis:7
    restart: unless-stopped
    command: redis-server --save ""

volumes:
  backups:
  certificates:
  database:
