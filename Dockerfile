# CPU:   docker build -t tutti .
# CUDA:  docker build -t tutti --build-arg DEVICE=cuda .     and run it with --gpus all
# Ray:   add --build-arg EXTRAS=ray
# The CPU image has no torch, so it serves Parakeet and Whisper. For others add --build-arg EXTRAS=server
# For `tutti bench` in the image, add --build-arg EXTRAS=cpu,bench
# This file has been linted, and never built.
ARG DEVICE=cpu

FROM python:3.12-slim AS base
ENV PATH=/opt/tutti/bin:$PATH

FROM base AS tools
RUN apt-get update \
    && apt-get install -y --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/* \
    && python -m venv /opt/tutti

FROM tools AS torch-cpu
ARG EXTRAS=cpu
ENV EXTRAS=$EXTRAS
RUN [ "${EXTRAS%,bench}" = cpu ] || pip install --no-cache-dir torch==2.13.0 --index-url https://download.pytorch.org/whl/cpu

# PyPI's build of torch brings the CUDA libraries, so the host needs only the driver: 580 or newer.
FROM tools AS torch-cuda
ARG EXTRAS=server
ENV EXTRAS=$EXTRAS
RUN pip install --no-cache-dir torch==2.13.0

FROM torch-${DEVICE} AS build
WORKDIR /source
COPY . .
# EXTRAS comes from the stage above. The VAD's weights go in without the torch that their package requires.
RUN pip install --no-cache-dir ".[${EXTRAS}]" && pip install --no-cache-dir --no-deps silero-vad==6.3

FROM base
RUN useradd --uid 10001 --create-home tutti && install -d -o tutti /cache /data
COPY --from=build /opt/tutti /opt/tutti
USER 10001
ENV HF_HOME=/cache/huggingface TUTTI_CACHE=/cache/tutti TUTTI_DATA_DIR=/data TUTTI_HOST=0.0.0.0
VOLUME ["/cache", "/data"]
EXPOSE 8000
# The first start downloads the models.
HEALTHCHECK --start-period=10m \
    CMD ["python", "-c", "import urllib.request as web; web.urlopen('http://127.0.0.1:8000/healthz')"]
CMD ["tutti", "serve"]
