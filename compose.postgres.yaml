# Keeps the ledger in PostgreSQL: see docs/deploying.md.
#
# The worker's only neighbour is `database`, a relay to one address. So the worker reaches the
# server and nothing else, whether that is the `postgres` service below or a server on another host.

x-database-client: &client
  # By name, because not every Compose can merge `networks` over compose.yaml's `network_mode`.
  network_mode: &network ${COMPOSE_PROJECT_NAME:?run make setup first}_database
  # Otherwise the engine would pass other names on to the host's resolver.
  dns: [127.0.0.1]
  environment:
    PGPASSWORD: &password ${POSTGRES_PASSWORD:?set it in .env}
  depends_on:
    database:
      condition: service_healthy

services:
  admin: *client
  worker: *client

  database:
    image: appliance-relay:local
    build:
      context: images/relay
      network: host
      args:
        BASE: ${BASE_IMAGE:-debian:bookworm-slim}
    command:
      - TCP-LISTEN:5432,fork,reuseaddr,nodelay,keepalive
      - TCP:${POSTGRES_ADDRESS:-postgres:5432},nodelay,keepalive,connect-timeout=5
    networks: [database, uplink]
    sysctls:
      net.ipv4.ip_forward: 0
    init: true
    mem_limit: 512m
    ulimits: &ulimits
      nofile: { soft: 16384, hard: 16384 }
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, socat, -u, /dev/null, "TCP:${POSTGRES_ADDRESS:-postgres:5432},connect-timeout=3"]
      interval: 5s
      start_period: 60s

  # A server on this host, started when .env has COMPOSE_PROFILES=postgres.
  postgres:
    profiles: [postgres]
    image: ${POSTGRES_IMAGE:-postgres:15-bookworm}
    mem_limit: 2g
    ulimits: *ulimits
    environment:
      POSTGRES_USER: appliance
      POSTGRES_PASSWORD: *password
    networks: [uplink]
    volumes: ["postgres:/var/lib/postgresql/data"]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped

networks:
  database:
    name: *network
    internal: true
    # An internal network still reaches the host at the bridge's address, so the bridge gets none.
    driver_opts:
      com.docker.network.bridge.inhibit_ipv4: "true"
  uplink:

volumes:
  postgres:
