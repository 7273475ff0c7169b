# Tutti on :8000 and Prometheus on :9090, both on loopback: TUTTI_API_KEY=... docker compose up
# This file has been linted, and never run.
services:
  tutti:
    build: .
    environment:
      TUTTI_API_KEY: ${TUTTI_API_KEY:?set it to one key of your choice}
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["cache:/cache", "data:/data"]
    # Longer than --drain-s, so that speakers get their finals.
    stop_grace_period: 2m
    restart: unless-stopped
  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./deploy/prometheus.yml:/etc/prometheus/prometheus.yml:ro", "metrics:/prometheus"]
    secrets: [tutti_key]
    restart: unless-stopped
secrets:
  tutti_key:
    environment: TUTTI_API_KEY
volumes:
  cache:
  data:
  metrics:
