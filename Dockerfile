# hack/image assembles the same image without a container engine.
FROM docker.io/library/rust:1.100-bookworm AS build
WORKDIR /build
COPY . .
RUN cargo build --profile dist --locked && hack/image-root target/dist/valfold /image

FROM scratch
COPY --from=build /image /
USER 65534:65534
ENTRYPOINT ["/usr/local/bin/valfold"]
CMD ["controller"]
