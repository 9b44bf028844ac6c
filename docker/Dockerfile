# FLAVOR is cpu, cu12 or cu13. CUDA's libraries come as wheels and the driver from the host, so one plain
# base serves all three: any image with Python 3.14 and its venv module.
ARG BASE=python:3.14-slim-trixie

FROM ${BASE} AS build
ARG FLAVOR=cpu
RUN python3 -m venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH
WORKDIR /src
COPY docker/requirements-${FLAVOR}.txt requirements.txt
RUN pip install --no-cache-dir --no-deps --only-binary :all: -r requirements.txt
COPY pyproject.toml README.md LICENSE ./
COPY cobra_gpu cobra_gpu
RUN pip install --no-cache-dir --no-deps . && pip check

FROM ${BASE}
LABEL org.opencontainers.image.title="cobra-gpu" org.opencontainers.image.licenses="MIT"
COPY --from=build /opt/venv /opt/venv
# numba, CuPy and Matplotlib keep their caches under HOME, so any user id may write there.
RUN install -d -m 1777 /home/cobra /data && useradd --uid 1000 --home-dir /home/cobra --no-create-home cobra
ENV PATH=/opt/venv/bin:$PATH HOME=/home/cobra
USER 1000:1000
WORKDIR /data
ENTRYPOINT ["cobra-gpu"]
CMD ["--help"]
