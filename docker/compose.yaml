name: ddde
services:
  ddde:
    image: ddde
    build:
      context: ..
      dockerfile: docker/Dockerfile
      args:
        - BASE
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
      - HF_TOKEN
      - HF_ENDPOINT
      - HF_HUB_OFFLINE
      - CUDA_VISIBLE_DEVICES
      - NCCL_DEBUG
      - PGPASSWORD
    volumes:
      # A relative path then means the same as on the host.
      - ..:/workspace
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]
