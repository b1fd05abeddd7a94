name: ddde
services:
  ddde:
    image: ddde
    build:
      context: ..
      dockerfile: docker/Dockerfile
    user: ${DDDE_USER:-1000:1000}
    init: true
    # NCCL passes tensors between ranks through shared memory, of which Docker gives only 64 MB.
    shm_size: 8gb
    # Time to write a checkpoint after SIGTERM.
    stop_grace_period: 2m
    environment:
      - WANDB_API_KEY
      - WANDB_BASE_URL
      - WANDB_MODE
      - WANDB_ENTITY
      - WANDB_PROJECT
    volumes:
      - ../data:/workspace/data
      - ../runs:/workspace/runs
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]
