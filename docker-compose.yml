# Kafka, Redis and the three services on one machine:
#
#   export UPWELL_READ_KEYS=$(openssl rand -hex 16) UPWELL_WRITE_KEYS=$(openssl rand -hex 16)
#   docker compose up --build --wait
#
# The API is then on 127.0.0.1:8080, Kafka on 127.0.0.1:9092 and Redis on 127.0.0.1:6379.
name: upwell

x-environment: &environment
  UPWELL_REDIS_URL: redis://redis:6379/0
  UPWELL_KAFKA_BOOTSTRAP_SERVERS: kafka:19092

x-timing: &timing
  interval: 5s
  timeout: 10s
  retries: 6
  start_period: 2m # the first start compiles the kernels

x-service: &service
  build:
    context: .
    dockerfile: deploy/Dockerfile
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  volumes:
    - kernels:/var/cache/upwell
  depends_on:
    kafka:
      condition: service_healthy
    redis:
      condition: service_healthy

x-background-service: &background-service
  <<: *service
  environment:
    <<: *environment
    UPWELL_PROBE_PORT: "8081"
  healthcheck:
    <<: *timing
    test:
      - CMD
      - python
      - -c
      - import urllib.request as web; web.urlopen("http://127.0.0.1:8081/healthz")

services:
  kafka:
    image: apache/kafka:4.2.1
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: SERVICES
      KAFKA_LISTENERS: SERVICES://:19092,HOST://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: SERVICES://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: SERVICES:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
    ports:
      - 127.0.0.1:9092:9092
    volumes:
      - kafka:/var/lib/kafka/data
    healthcheck:
      <<: *timing
      interval: 15s # each check starts a JVM
      test: /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:19092 --list

  redis:
    image: redis:8-alpine
    restart: unless-stopped
    command: redis-server --appendonly yes --maxmemory-policy noeviction
    ports:
      - 127.0.0.1:6379:6379
    volumes:
      - redis:/data
    healthcheck:
      <<: *timing
      test: redis-cli ping | grep -q PONG

  consumer:
    <<: *background-service
    command: consumer

  worker:
    <<: *background-service
    command: worker

  serving:
    <<: *service
    command: serve
    environment:
      <<: *environment
      UPWELL_HOST: 0.0.0.0
      UPWELL_READ_KEYS: ${UPWELL_READ_KEYS:?set it to a secret for clients that read lists}
      UPWELL_WRITE_KEYS: ${UPWELL_WRITE_KEYS:?set it to a secret for clients that send events}
    ports:
      - 127.0.0.1:8080:8080
    healthcheck:
      <<: *timing
      test:
        - CMD
        - python
        - -c
        - import urllib.request as web; web.urlopen("http://127.0.0.1:8080/readyz")

volumes:
  kafka:
  kernels:
  redis:
