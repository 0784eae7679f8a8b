# Kafka, Redis and the services on one machine. docs/deploy.md gives the keys, ports and profiles.
name: upwell

x-environment: &environment
  UPWELL_REDIS_URL: redis://redis:6379/0
  UPWELL_KAFKA_BOOTSTRAP_SERVERS: kafka:19092

x-timing: &timing
  interval: 5s
  timeout: 10s
  retries: 6
  start_period: 2m

x-service: &service
  build:
    context: .
    dockerfile: deploy/Dockerfile
  working_dir: /etc/upwell
  volumes:
    - ./deploy/compose:/etc/upwell:ro # a folder, so that an edit shows without a restart
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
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
      - import urllib.request as web; web.urlopen("http://127.0.0.1:8081/readyz")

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

  bridge:
    <<: *background-service
    profiles: [bridge]
    command: bridge

  serving:
    <<: *service
    command: serve
    environment:
      <<: *environment
      UPWELL_HOST: 0.0.0.0
      UPWELL_READ_KEYS: ${UPWELL_READ_KEYS:?set it to a secret for clients that read lists},${METRICS_KEY:-}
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

  prometheus:
    profiles: [prometheus, grafana]
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=30d
    secrets: [metrics_key]
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./deploy/prometheus/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./deploy/prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus

  grafana:
    profiles: [grafana]
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    depends_on: [prometheus]
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /run/secrets/grafana_password
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/upwell.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    secrets: [grafana_password]
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana

secrets:
  grafana_password:
    environment: GRAFANA_PASSWORD
  metrics_key:
    environment: METRICS_KEY

volumes:
  grafana:
  kafka:
  prometheus:
  redis:
