FROM python:3.11-slim-bookworm AS build
WORKDIR /source
COPY pyproject.toml README.md requirements-dev.txt ./
COPY loopwright loopwright
# As constraints, the development pins choose the tested versions and install no tools.
# Of the `learn` extra it takes only what retraining needs, since PyTorch would add gigabytes.
RUN python -m venv /opt/loopwright \
    && /opt/loopwright/bin/pip install --no-cache-dir --constraint requirements-dev.txt . lightgbm scikit-learn

FROM python:3.11-slim-bookworm
# After the compilers come the open toolchains for ports, and BLAS libraries. Dockerfile.cuda adds NVIDIA's.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends clang gcc libc6-dev libomp-dev llvm tini \
        make g++ mpich libmpich-dev pocl-opencl-icd ocl-icd-opencl-dev iverilog yosys nextpnr-ice40 \
        libopenblas-serial-dev libblis-serial-dev \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --home-dir /var/lib/loopwright loopwright \
    && install -d -o loopwright -g loopwright /var/lib/loopwright /run/loopwright
COPY --from=build /opt/loopwright /opt/loopwright
ENV PATH=/opt/loopwright/bin:$PATH
ENV LOOPWRIGHT_HOME=/var/lib/loopwright
ENV LOOPWRIGHT_LOG_FORMAT=json
# The form of the sandbox that needs no privileges.
ENV LOOPWRIGHT_SANDBOX=landlock
USER 10001:10001
WORKDIR /var/lib/loopwright
EXPOSE 8000
ENTRYPOINT ["tini", "--", "loopwright"]
CMD ["serve", "--host", "0.0.0.0", "--port", "8000"]
