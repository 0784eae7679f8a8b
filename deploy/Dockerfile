# One image for every command: docker build -f deploy/Dockerfile -t upwell .
FROM python:3.11-slim AS base
# LightGBM links to OpenMP.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/*
ENV PATH=/opt/upwell/bin:$PATH NUMBA_CACHE_DIR=/var/cache/upwell PYTHONUNBUFFERED=1

# Numba's cache is keyed by CPU model. A fixed target makes the builder's kernels fit every host.
FROM base AS base-amd64
ARG X86_CPU=x86-64-v3
ENV NUMBA_CPU_NAME=$X86_CPU NUMBA_CPU_FEATURES=""

FROM base AS base-arm64
ENV NUMBA_CPU_NAME=generic

FROM base-$TARGETARCH AS build
RUN apt-get update && apt-get install --yes --no-install-recommends redis-server
WORKDIR /source
COPY . .
RUN python -m venv --without-pip /opt/upwell \
    && pip --python /opt/upwell/bin/python install --no-cache-dir \
        --constraint requirements-dev.txt ".[bridge]"
RUN python deploy/compile_kernels.py

FROM base-$TARGETARCH
# `docker run --user` starts in this folder too.
RUN useradd --uid 10001 --create-home upwell && chmod 755 /home/upwell
COPY --from=build /opt/upwell /opt/upwell
# Any user may load these kernels, and this one may add to them.
COPY --from=build --chown=10001:10001 /var/cache/upwell /var/cache/upwell
USER 10001
WORKDIR /home/upwell
EXPOSE 8080
ENTRYPOINT ["upwell"]
CMD ["--help"]
