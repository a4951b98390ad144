# The daemon and the CLI. See docs/deployment.md.
# BASE may be any Debian or Ubuntu image: the programs need only glibc and the host's driver.
ARG BASE=nvidia/cuda:13.0.2-base-ubuntu24.04

FROM ${BASE} AS build
RUN apt-get update \
    && apt-get install --yes --no-install-recommends binutils ca-certificates curl \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /src
COPY environment.yml ./
COPY scripts/env.sh scripts/
# A layer of its own, which outlasts changes to the source. The package cache stays in it, because
# scripts/package takes the licence texts from there.
RUN bash -euo pipefail -c 'source scripts/env.sh'
COPY . .
# --slim leaves out cuBLAS, cuFFT, cuSOLVER and OpenBLAS.
ARG PACKAGE_FLAGS=
RUN scripts/package ${PACKAGE_FLAGS} /opt/gpuferry

FROM ${BASE}
LABEL org.opencontainers.image.title="gpuferry" \
      org.opencontainers.image.description="A GPU behind a gRPC service"
RUN groupadd --gid 10001 gpuferry \
    && useradd --uid 10001 --gid 10001 --no-log-init --no-create-home --home-dir /nonexistent \
       --shell /usr/sbin/nologin gpuferry \
    && ln -s /opt/gpuferry/bin/gpuferry /opt/gpuferry/bin/gpuferryd /usr/local/bin/
COPY --from=build /opt/gpuferry /opt/gpuferry
# By number, so that Kubernetes can tell that it is not root.
USER 10001:10001
# Variables rather than arguments, so that a flag overrides one and leaves the other.
ENV GPUFERRY_BACKEND=cuda \
    GPUFERRY_HEALTH_LISTEN=127.0.0.1:7456
EXPOSE 7455
HEALTHCHECK --interval=10s --timeout=10s --start-period=60s --retries=3 \
    CMD ["gpuferry", "--server", "127.0.0.1:7456", "health"]
ENTRYPOINT ["gpuferryd"]
