# On CPUs:  docker compose --file deploy/compose.yaml up --build
# On GPUs:  OTDIST_TARGET=gpu OTDIST_WORKERS=0 docker compose --file deploy/compose.yaml --profile gpu up --build
#
# Whoever reaches Dask's scheduler or Prefect's server can run any code here: publish ports on 127.0.0.1 only.
name: otdist

# One image for all, because a Dask cluster needs the same versions throughout.
x-otdist: &otdist
  image: otdist:local-${OTDIST_TARGET:-cpu}
  pull_policy: never
  user: "1000:1000"
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  prefect:
    <<: *otdist
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      target: ${OTDIST_TARGET:-cpu}
    command: [prefect, server, start, --host, 0.0.0.0, --port, "4200"]
    environment:
      PREFECT_SERVER_UI_API_URL: http://127.0.0.1:4200/api
    ports: ["127.0.0.1:4200:4200"]
    volumes: ["prefect:/home/otdist/.prefect"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:4200/api/health')"]
      interval: 5s
      start_period: 2m

  scheduler:
    <<: *otdist
    command: [dask, scheduler, --port, "8786", --dashboard-address, ":8787"]
    ports: ["127.0.0.1:8787:8787"]

  worker:
    <<: *otdist
    command: [dask, worker, "tcp://scheduler:8786", --nthreads, "1", --memory-limit, 3500MB]
    depends_on: [scheduler]
    volumes: ["${OTDIST_DATA:-data}:/data"]
    deploy:
      replicas: ${OTDIST_WORKERS:-2}
      resources:
        limits: {memory: 4g}

  # Starts one worker for each GPU that it is given. With two threads, one task reads while another computes.
  gpu-worker:
    <<: *otdist
    profiles: [gpu]
    command: [dask, cuda, worker, "tcp://scheduler:8786", --nthreads, "2"]
    environment:
      OTDIST_AUTO_GPU: "1"
    depends_on: [scheduler]
    volumes: ["${OTDIST_DATA:-data}:/data"]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

  schedules:
    <<: *otdist
    command: [otdist, serve, /etc/otdist/schedules.yaml, --scheduler, "tcp://scheduler:8786"]
    environment:
      PREFECT_API_URL: http://prefect:4200/api
      PREFECT_UI_URL: http://127.0.0.1:4200
    depends_on:
      prefect: {condition: service_healthy}
      scheduler: {condition: service_started}
    stop_grace_period: 45s
    volumes:
      - ./schedules.yaml:/etc/otdist/schedules.yaml:ro
      - ${OTDIST_DATA:-data}:/data

volumes:
  data:
  prefect:
