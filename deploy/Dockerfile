# From the top of a clone: docker build -f deploy/Dockerfile -t treepo .
# Then: docker run --gpus all -p 8000:8000 -e TREEPO_API_KEY -v hub:/home/treepo/.cache treepo
FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -o /treepo ./cmd/treepo

# The binary loads the GPU's driver, which needs glibc.
FROM debian:stable-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/* \
  && useradd -m treepo && install -d -o treepo /home/treepo/.cache
COPY --from=build /treepo /usr/local/bin/treepo
ENV NVIDIA_DRIVER_CAPABILITIES=compute
USER treepo
WORKDIR /home/treepo
EXPOSE 8000
ENTRYPOINT ["treepo"]
CMD ["serve", "--host", "0.0.0.0"]
