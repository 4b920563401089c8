# The server, CPU only. docs/operations.md lists its environment variables.
FROM python:3.14-slim AS build
RUN python -m venv /opt/voicekin
ENV PATH=/opt/voicekin/bin:$PATH PIP_NO_CACHE_DIR=1
WORKDIR /source
COPY constraints.txt .
# PyPI's torch depends on several gigabytes of CUDA libraries, which the server does not need.
RUN pip install --constraint constraints.txt --no-deps --index-url https://download.pytorch.org/whl/cpu torch
COPY . .
RUN pip install --constraint constraints.txt '.[cloud,postgres]'

FROM python:3.14-slim
RUN useradd --uid 10001 --create-home voicekin && install -d -o voicekin /var/cache/voicekin
COPY --from=build /opt/voicekin /opt/voicekin
ENV PATH=/opt/voicekin/bin:$PATH \
    ORT_DISABLE_TELEMETRY=1 \
    VOICEKIN_CACHE=/var/cache/voicekin \
    VOICEKIN_SERVE_HOST=0.0.0.0 \
    VOICEKIN_SERVE_PORT=50051
USER 10001
EXPOSE 50051
# The port opens only after the bundles are loaded, and this check needs no certificate.
HEALTHCHECK --start-period=5m \
    CMD ["python", "-c", "import os, socket; socket.create_connection(('localhost', os.environ['VOICEKIN_SERVE_PORT']))"]
ENTRYPOINT ["voicekin-cloud"]
CMD ["serve"]
