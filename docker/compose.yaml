# DATA=$PWD OWNER=$(id -u):$(id -g) docker compose -f docker/compose.yaml run --rm cu13 doctor
name: cobra-gpu

x-common: &common
  pull_policy: build # the images are in no registry
  user: ${OWNER:-1000:1000}
  volumes:
    - ${DATA:?set DATA to the full path of the folder with your files}:/data
    - home:/home/cobra # keeps the compiled kernels from run to run

x-gpu: &gpu
  <<: *common
  deploy:
    resources:
      reservations:
        devices:
          - driver: nvidia
            count: 1
            capabilities: [gpu]

services:
  cpu:
    <<: *common
    image: cobra-gpu:cpu
    build: {context: .., dockerfile: docker/Dockerfile, args: {FLAVOR: cpu}}
  cu12:
    <<: *gpu
    image: cobra-gpu:cu12
    build: {context: .., dockerfile: docker/Dockerfile, args: {FLAVOR: cu12}}
  cu13:
    <<: *gpu
    image: cobra-gpu:cu13
    build: {context: .., dockerfile: docker/Dockerfile, args: {FLAVOR: cu13}}

volumes:
  home:
