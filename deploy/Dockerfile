# One image for every command: docker build -f deploy/Dockerfile -t upwell .
FROM python:3.11-slim AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/upwell \
    && /opt/upwell/bin/pip install --no-cache-dir --constraint requirements-dev.txt .

FROM python:3.11-slim
RUN useradd --uid 10001 --create-home upwell \
    && install --directory --owner upwell /var/cache/upwell
COPY --from=build /opt/upwell /opt/upwell
# Numba would cache compiled kernels beside the source, where this user cannot write.
ENV PATH=/opt/upwell/bin:$PATH NUMBA_CACHE_DIR=/var/cache/upwell PYTHONUNBUFFERED=1
USER 10001
WORKDIR /home/upwell
EXPOSE 8080
ENTRYPOINT ["upwell"]
CMD ["--help"]
