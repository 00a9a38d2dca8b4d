# Untested: no image has been built from this file. docs/install.md has the commands.
FROM debian:12-slim AS base
# pip fetches the installer of the build's environment, and later the benchmarks' files.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates python3 python3-pip \
    && rm -rf /var/lib/apt/lists/*

FROM base AS build
# 1 builds for NVIDIA cards.
ARG SINEW_CUDA=0
WORKDIR /src
COPY . .
RUN ./run install --prefix=/opt/sinew

FROM base
COPY --from=build /opt/sinew /opt/sinew
ENV PATH=/opt/sinew/bin:$PATH
# For a card that draws the simulators' cameras too.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,graphics,utility
RUN useradd --create-home --uid 1000 sinew
USER 1000
WORKDIR /home/sinew
ENTRYPOINT ["sinew"]
CMD ["--help"]
