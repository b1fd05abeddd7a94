# CUDA 13 runs Turing to Blackwell cards. Older cards and drivers need the cuda12.6 tag.
ARG BASE=pytorch/pytorch:2.14.1-cuda13.0-cudnn9-runtime
FROM ${BASE}

# The base image's Python may be marked as managed by its distribution.
ENV PIP_BREAK_SYSTEM_PACKAGES=1 PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1

# Dependencies first, so that a change to the code does not install them again.
WORKDIR /opt/ddde
COPY pyproject.toml ./
RUN python -c "import tomllib; project = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
extras = project['optional-dependencies']; \
print(*project['dependencies'], *extras['databases'], *extras['images'], sep='\n')" > requirements.txt \
    && python -m pip install --requirement requirements.txt

COPY README.md ./
COPY configs configs
COPY ddde ddde
RUN python -m pip install --no-deps . \
    && mkdir -p /workspace \
    && chmod 755 /workspace

# /workspace cannot be written to until a folder is mounted there, so no result is lost with a container.
# Compose runs as the host's user, who has no name or home here. Caches live on the mount.
ENV USER=ddde HOME=/tmp XDG_CACHE_HOME=/workspace/runs/.cache
USER 1000:1000
WORKDIR /workspace
ENTRYPOINT ["ddde"]
CMD ["fit", "-c", "paper/gmm"]
