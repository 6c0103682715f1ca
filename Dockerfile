FROM rust:1.100-bookworm AS build
# With npm, the build embeds MapLibre, and the map needs no CDN.
COPY --from=node:26-bookworm /usr/local /usr/local
WORKDIR /source
COPY . .
RUN cargo build --release --locked --bin tochi && strip target/release/tochi

FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /source/target/release/tochi /usr/local/bin/
ENV TOCHI_ENV=production TOCHI_LISTEN=0.0.0.0:8080
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["tochi"]
CMD ["serve"]
