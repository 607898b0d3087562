# From the repository's root:
#
#     docker build --file deploy/Dockerfile --target cpu --tag otdist:0.1.0 .
#     docker build --file deploy/Dockerfile --target gpu --tag otdist:0.1.0-gpu .

FROM python:3.12-slim-bookworm AS base
ENV PYTHONUNBUFFERED=1 \
    PIP_ROOT_USER_ACTION=ignore \
    DO_NOT_TRACK=1 \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE=prefect.server.concurrency.lease_storage.filesystem \
    PREFECT_SERVER_UI_STATIC_DIRECTORY=/tmp/prefect-ui \
    NUMBA_CACHE_DIR=/home/otdist/kernels
# Volumes take their owner from the folders that they are mounted on.
RUN useradd --uid 1000 --create-home otdist \
    && install -d -o otdist -g otdist /data /home/otdist/.prefect
COPY . /src
WORKDIR /data
CMD ["otdist", "--help"]

# CUDA 12's libraries come as wheels, and the driver from the host through NVIDIA's container toolkit.
FROM base AS gpu
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
# The other versions are pyproject.toml's. Without a bound, a resolver may take a dask-cuda that is years old.
# hadolint ignore=DL3013
RUN pip install --no-cache-dir "/src[benchmark,databases,delta,excel,gpu,iceberg,s3]" "dask-cuda>=25.6"
USER 1000:1000
RUN otdist compile

FROM base AS cpu
# hadolint ignore=DL3013
RUN pip install --no-cache-dir "/src[benchmark,databases,delta,excel,iceberg,s3]"
USER 1000:1000
RUN otdist compile
