# `docker compose up` builds and starts the appliance. docs/deploying.md lists the settings for .env.

x-sealed: &sealed
  read_only: true
  tmpfs: ["/tmp:size=16m,mode=1777"]
  security_opt: ["no-new-privileges:true"]
  # Docker 29 gives a container 1,024 unless it asks.
  ulimits:
    nofile: { soft: 16384, hard: 16384 }
  logging:
    driver: json-file
    options: { max-size: 10m, max-file: "3" }

x-service: &service
  <<: *sealed
  cap_drop: [ALL]
  restart: unless-stopped

x-build: &build
  context: .
  network: host
  args:
    BASE: ${BASE_IMAGE:-debian:bookworm-slim}

x-socket: &socket
  type: bind
  source: ${DOCKER_SOCKET:-/var/run/docker.sock}
  target: /var/run/docker.sock

# The socket's group differs from host to host, and only root can join a group. So the worker's command
# starts as root, joins that group, and gives up root and every capability before `appliance` starts.
x-as-worker: &as-worker >-
  HOME=/tmp exec setpriv --reuid=10001 --regid=10001 --groups="$$(stat --format=%g /var/run/docker.sock)"
  --inh-caps=-all --bounding-set=-all appliance "$$@"

x-after-init: &after-init
  admin:
    condition: service_completed_successfully

services:
  # Never started: it is here so that `up` builds the image of the route `python`.
  python:
    image: appliance-python:local
    pull_policy: never
    build: { <<: *build, context: images/python }
    network_mode: none
    deploy:
      replicas: 0

  # One-shot, as root. `up` runs `init`, which upgrades an existing home. `./admin` runs the rest.
  admin:
    <<: *sealed
    image: appliance-admin:local
    pull_policy: never
    build: { <<: *build, target: worker }
    user: "0:0"
    mem_limit: ${WORKER_MEMORY:-4g}
    command: [init]
    environment:
      APPLIANCE_WORKER: "10001:10001"
      APPLIANCE_PYTHON_IMAGE: appliance-python:local
      # For `image build`: the host's CA bundle, which `make setup` copies there.
      PIP_CERT: /requirements/host.crt
    network_mode: none
    volumes:
      - config:/appliance/config
      - queue:/appliance/queue
      - inbox:/appliance/inbox
      - outbox:/appliance/outbox
      - state:/appliance/state
      - ./requirements:/requirements:ro
      - *socket

  worker:
    <<: *service
    image: appliance-worker:local
    pull_policy: never
    build: { <<: *build, target: worker }
    user: "0:0"
    cap_add: [SETUID, SETGID, SETPCAP]
    entrypoint: [sh, -c, *as-worker, sh]
    command: [serve]
    mem_limit: ${WORKER_MEMORY:-4g}
    environment:
      APPLIANCE_WORKER_NAME: ${WORKER_NAME:-worker}
    depends_on: *after-init
    network_mode: none
    # SIGTERM lets running jobs finish. After a kill they go on for 10 minutes, for the next worker to take over.
    stop_grace_period: ${DRAIN_TIMEOUT:-1h}
    volumes:
      - config:/appliance/config:ro
      - queue:/appliance/queue
      - inbox:/appliance/inbox
      - outbox:/appliance/outbox
      - state:/appliance/state
      - *socket
    healthcheck:
      test: [CMD, sh, -c, *as-worker, sh, health]

  gateway:
    <<: *service
    image: appliance-gateway:local
    pull_policy: never
    build: { <<: *build, target: gateway }
    user: "10002:10001"
    mem_limit: ${GATEWAY_MEMORY:-2g}
    depends_on: *after-init
    # The metrics on 8471 name climbs that an agent's token may not see, so that port is not published.
    command: [gateway, --listen, "0.0.0.0:8470", --metrics-listen, "0.0.0.0:8471"]
    ports: ["127.0.0.1:${GATEWAY_PORT:-8470}:8470"]
    volumes:
      - config:/appliance/config:ro
      - queue:/appliance/queue
      - inbox:/appliance/inbox
      - outbox:/appliance/outbox:ro
    healthcheck:
      test:
        - CMD
        - python3
        - -c
        - from urllib.request import *; build_opener(ProxyHandler({})).open("http://127.0.0.1:8470/healthz")

  prometheus:
    <<: *service
    image: ${PROMETHEUS_IMAGE:-prom/prometheus:v3.5.5}
    mem_limit: 1g
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=90d
      - --storage.tsdb.retention.size=2GB
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]
    volumes:
      - ./config/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    healthcheck:
      test: [CMD, promtool, query, instant, "http://127.0.0.1:9090", up]

  # It has no accounts, and so no password: see config/grafana/grafana.ini.
  grafana:
    <<: *service
    image: ${GRAFANA_IMAGE:-grafana/grafana:12.3.3}
    mem_limit: 1g
    deploy:
      replicas: ${GRAFANA_REPLICAS:-1}
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]
    volumes:
      - ./config/grafana:/etc/grafana:ro
      - grafana:/var/lib/grafana
    healthcheck:
      test: [CMD, wget, -q, -Y, "off", -O, /dev/null, "http://127.0.0.1:3000/api/health"]

volumes:
  config:
  queue:
  inbox:
  outbox:
  state:
  prometheus:
  grafana:
