# The server with TLS, tokens and a PostgreSQL store. docs/operations.md describes secrets/ and .env.
name: voicekin

services:
  server:
    build: .
    restart: unless-stopped
    stop_grace_period: 30s # longer than --drain-seconds (20)
    depends_on:
      store:
        condition: service_healthy
    ports:
      - "50051:50051"
      - "8443:8443"
    env_file: .env # any VOICEKIN_SERVE_ variable, such as VOICEKIN_SERVE_WEB_ORIGIN
    environment:
      VOICEKIN_SERVE_WEB_PORT: "8443"
      VOICEKIN_SERVE_TLS_CERTIFICATE: /run/secrets/certificate
      VOICEKIN_SERVE_TLS_KEY: /run/secrets/key
      VOICEKIN_SERVE_TOKEN_FILE: /run/secrets/tokens
      VOICEKIN_STORE: postgresql://voicekin@store/voicekin
      PGPASSWORD: ${PGPASSWORD:?set it in .env}
    secrets: [certificate, key, tokens]
    volumes:
      - cache:/var/cache/voicekin

  # Once a day, erases the bytes of deleted records from PostgreSQL's files.
  scrub:
    image: postgres:17
    restart: unless-stopped
    init: true
    depends_on:
      server:
        condition: service_healthy
    entrypoint: ["sh", "-c", "while psql --set ON_ERROR_STOP=1 --file /scrub.sql; do sleep 1d; done"]
    environment:
      PGHOST: store
      PGUSER: voicekin
      PGPASSWORD: ${PGPASSWORD:?set it in .env}
    volumes:
      - ./cloud_trainer/service/scrub.sql:/scrub.sql:ro

  store:
    image: postgres:17
    restart: unless-stopped
    command: ["postgres", "-c", "wal_recycle=off"]
    environment:
      POSTGRES_USER: voicekin
      POSTGRES_PASSWORD: ${PGPASSWORD:?set it in .env}
    healthcheck:
      # Over TCP, because the Unix socket already accepts connections during initialization.
      test: ["CMD", "pg_isready", "--host", "127.0.0.1", "--username", "voicekin"]
      interval: 5s
      start_period: 1m
    volumes:
      - store:/var/lib/postgresql/data

secrets:
  certificate:
    file: secrets/fullchain.pem
  key:
    file: secrets/privkey.pem
  tokens:
    file: secrets/tokens

volumes:
  cache:
  store:
