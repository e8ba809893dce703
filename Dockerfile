# The runtime's C library must be no older than the builder's.
ARG BUILDER=docker.io/library/rust:1.100-bookworm
ARG RUNTIME=docker.io/library/debian:bookworm-slim
# `guided` produces the faster binary; `plain` builds faster.
ARG BUILD=plain

FROM ${BUILDER} AS toolchain
WORKDIR /src
# So that an ARM image runs on kernels of any page size.
ENV AARCH64_UNKNOWN_LINUX_GNU_JEMALLOC_SYS_WITH_LG_PAGE=16

FROM toolchain AS plain
COPY . .
# The two caches keep the dependencies downloaded and compiled between builds.
# Copied files can be older than the cache, so the crate itself is always recompiled.
RUN --mount=type=cache,id=payonce-registry,target=/usr/local/cargo/registry \
    --mount=type=cache,id=payonce-target,target=/src/target \
    touch src/lib.rs \
    && cargo build --release --locked --bin payonce \
    && cp target/release/payonce /payonce

FROM toolchain AS guided
COPY scripts/install-postgres scripts/
RUN scripts/install-postgres && rustup component add llvm-tools
COPY . .
RUN --mount=type=cache,id=payonce-registry,target=/usr/local/cargo/registry \
    --mount=type=cache,id=payonce-target,target=/src/target \
    touch src/lib.rs \
    && scripts/build-release \
    && cp target/guided/payonce /payonce

FROM ${BUILD} AS builder

FROM ${RUNTIME}
LABEL org.opencontainers.image.title="payonce" org.opencontainers.image.licenses="Apache-2.0"
COPY --from=builder /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=builder /payonce /usr/local/bin/payonce
# A numeric id, so that Kubernetes can verify runAsNonRoot.
USER 65532:65532
ENV PAYONCE__SERVER__LISTEN=0.0.0.0:8080
EXPOSE 8080
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s CMD ["payonce", "health"]
ENTRYPOINT ["payonce"]
CMD ["serve"]
