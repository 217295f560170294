# A worker. Build with --build-arg TAGS= to keep the embedded server, which local runs need.
# For transforms in Python, copy /usr/local/bin/lanceflow from this image into one that has them.
FROM golang:1.26.8-bookworm AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TAGS=noserver
RUN CGO_ENABLED=0 go build -trimpath -tags "$TAGS" -ldflags '-s -w' -o /lanceflow ./cmd/lanceflow

FROM alpine:3.22.2
COPY --from=build /lanceflow /usr/local/bin/lanceflow
USER 65532:65532
WORKDIR /tmp
ENTRYPOINT ["lanceflow"]
CMD ["worker"]
