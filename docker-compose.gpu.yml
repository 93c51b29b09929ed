# Gives the measuring worker a GPU, after `docker compose build`. It needs NVIDIA's Container Toolkit:
# docker compose --file docker-compose.yml --file docker-compose.gpu.yml up --detach

services:
  worker:
    image: loopwright-cuda:latest
    build: {context: ., dockerfile: Dockerfile.cuda}
    command: [worker, --kind, "${KIND:-cuda}", --target, "${TARGET:-gpu}"]
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}
