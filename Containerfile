FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release --bin tonnage
# The image holds the binary, the libraries that it links, and the public root certificates.
RUN mkdir /image && cp target/release/tonnage /image/ \
    && cp --parents --dereference $(ldd /image/tonnage | grep -o '/[^ ]*') /etc/ssl/certs/ca-certificates.crt /image/

FROM scratch
COPY --from=build /image/ /
USER 65532:65532
ENTRYPOINT ["/tonnage"]
