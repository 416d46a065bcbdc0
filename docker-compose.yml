# A cluster on one folder of data:
#
#   export SHARDFEED_DATA=/path/to/data SHARDFEED_TOKEN=$(openssl rand -hex 24)
#   docker compose up --detach --wait
#   docker compose run --rm trainer DATASET      # a path within that folder
#
# The services share one network namespace, as the containers of a pod do, and each port is published under its own
# number. So the workers' addresses, 127.0.0.1:7401 and :7402, are right both for a container that joins the namespace
# and for a trainer on the host, also on macOS, where the host cannot reach a container's own address.

x-environment: &environment
  SHARDFEED_TOKEN: ${SHARDFEED_TOKEN:?set it to a secret, such as the output of openssl rand -hex 24}
  SHARDFEED_READ_TOKEN: ${SHARDFEED_READ_TOKEN:-}
  SHARDFEED_HOST: 0.0.0.0
  SHARDFEED_PLAINTEXT: "true"

x-shardfeed: &shardfeed
  image: shardfeed
  pull_policy: never # the `network` service builds it
  user: ${SHARDFEED_USER:-10001:10001}
  network_mode: service:network
  init: true
  cap_drop: [ALL]

x-server: &server
  <<: *shardfeed
  restart: unless-stopped
  healthcheck:
    test:
      - CMD
      - python
      - -c
      - |
        import http.client, os
        server = http.client.HTTPConnection("127.0.0.1", int(os.environ["SHARDFEED_HTTP_PORT"]))
        server.request("GET", "/readyz")
        raise SystemExit(server.getresponse().status != 200)
    interval: 5s
    timeout: 5s
    start_period: 30s

x-worker: &worker
  <<: *server
  command: [worker, --coordinator, "127.0.0.1:${COORDINATOR_PORT:-7400}", --root, /data, --storage, data]
  stop_grace_period: 30s
  depends_on:
    coordinator: {condition: service_healthy}

x-data: &data
  type: bind
  source: ${SHARDFEED_DATA:?set it to the folder that holds your data}
  target: /data
  read_only: true

services:
  # Only holds the namespace, so that any other service can restart without taking the network with it.
  network:
    image: shardfeed
    pull_policy: build
    build: {context: ., dockerfile: deploy/Dockerfile}
    entrypoint: [sleep, infinity]
    init: true
    cap_drop: [ALL]
    restart: unless-stopped
    ports:
      - 127.0.0.1:${COORDINATOR_PORT:-7400}:${COORDINATOR_PORT:-7400}
      - 127.0.0.1:${DASHBOARD_PORT:-7480}:${DASHBOARD_PORT:-7480}
      - 127.0.0.1:${WORKER_1_PORT:-7401}:${WORKER_1_PORT:-7401}
      - 127.0.0.1:${WORKER_1_HTTP_PORT:-7481}:${WORKER_1_HTTP_PORT:-7481}
      - 127.0.0.1:${WORKER_2_PORT:-7402}:${WORKER_2_PORT:-7402}
      - 127.0.0.1:${WORKER_2_HTTP_PORT:-7482}:${WORKER_2_HTTP_PORT:-7482}

  redis:
    image: redis:7.2-alpine
    user: redis
    network_mode: service:network
    cap_drop: [ALL]
    restart: unless-stopped
    # The password goes in on standard input, since arguments show in the host's process list.
    command:
      - sh
      - -c
      - |
        exec redis-server - <<END
        bind 127.0.0.1
        port ${REDIS_PORT:-6379}
        appendonly yes
        requirepass $$REDISCLI_AUTH
        END
    environment:
      REDISCLI_AUTH: ${SHARDFEED_REDIS_PASSWORD:-${SHARDFEED_TOKEN}}
    volumes: [redis:/data]
    healthcheck:
      test: [CMD-SHELL, "redis-cli -p ${REDIS_PORT:-6379} ping | grep -q PONG"]
      interval: 2s

  coordinator:
    <<: *server
    command: [coordinator, --redis, "redis://127.0.0.1:${REDIS_PORT:-6379}"]
    environment:
      <<: *environment
      SHARDFEED_PORT: ${COORDINATOR_PORT:-7400}
      SHARDFEED_HTTP_PORT: ${DASHBOARD_PORT:-7480}
      SHARDFEED_REDIS_PASSWORD: ${SHARDFEED_REDIS_PASSWORD:-${SHARDFEED_TOKEN}}
    depends_on:
      redis: {condition: service_healthy}

  worker-1:
    <<: *worker
    environment:
      <<: *environment
      SHARDFEED_NAME: worker-1
      SHARDFEED_PORT: ${WORKER_1_PORT:-7401}
      SHARDFEED_HTTP_PORT: ${WORKER_1_HTTP_PORT:-7481}
      SHARDFEED_ADVERTISE: 127.0.0.1:${WORKER_1_PORT:-7401}
    volumes: [*data, worker-1:/state]

  worker-2:
    <<: *worker
    environment:
      <<: *environment
      SHARDFEED_NAME: worker-2
      SHARDFEED_PORT: ${WORKER_2_PORT:-7402}
      SHARDFEED_HTTP_PORT: ${WORKER_2_HTTP_PORT:-7482}
      SHARDFEED_ADVERTISE: 127.0.0.1:${WORKER_2_PORT:-7402}
    volumes: [*data, worker-2:/state]

  trainer:
    <<: *shardfeed
    profiles: [trainer]
    entrypoint: [python, /opt/shardfeed/examples/trainer.py]
    command: [/data]
    environment:
      SHARDFEED_ADDRESS: 127.0.0.1:${COORDINATOR_PORT:-7400}
      SHARDFEED_TOKEN: ${SHARDFEED_TOKEN}
    depends_on:
      worker-1: {condition: service_healthy}
      worker-2: {condition: service_healthy}

volumes:
  redis:
  worker-1:
  worker-2:
