# One daemon on GPU 0, and a Prometheus that watches it. See docs/deployment.md.
name: gpuferry

x-locked-down: &locked-down
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local # rotates

services:
  gpuferry:
    <<: *locked-down
    image: gpuferry:0.1.0
    build: ../..
    pull_policy: build
    environment:
      - GPUFERRY_LISTEN=0.0.0.0:7455
      - GPUFERRY_METRICS_LISTEN=0.0.0.0:7457
      - GPUFERRY_EXPOSE_MONITORING=1
      - GPUFERRY_TLS_CERT=/etc/gpuferry/credentials/tls.crt
      - GPUFERRY_TLS_KEY=/etc/gpuferry/credentials/tls.key
      - GPUFERRY_TOKEN_FILE=/etc/gpuferry/credentials/tokens
      - GPUFERRY_HOST_MEMORY_LIMIT=4GiB
    ports:
      - "7455:7455" # Metrics need no credentials, so their port is not published.
    volumes:
      # A folder, because Compose's `secrets` mount single files, which miss a rotation by rename.
      - type: bind
        source: /etc/gpuferry/credentials
        target: /etc/gpuferry/credentials
        read_only: true
        bind:
          create_host_path: false
    tmpfs:
      - /tmp:size=64m
    ulimits:
      core: 0 # A dump would hold keys and clients' data.
    stop_grace_period: 20s # longer than --drain-timeout
    deploy:
      resources:
        limits:
          memory: 16G # --host-memory-limit plus 12 GiB
        reservations:
          devices:
            - driver: nvidia
              device_ids: ["0"]
              capabilities: [gpu]

  prometheus:
    <<: *locked-down
    image: prom/prometheus:v3.5.0
    ports:
      - "127.0.0.1:9090:9090" # It has no authentication.
    volumes:
      - ../prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    deploy:
      resources:
        limits:
          memory: 1G

volumes:
  prometheus:
