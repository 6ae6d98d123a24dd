# From the repository's root: docker build --file infra/Dockerfile --tag actspan .
FROM python:3.12-slim

# torch's wheels bring CUDA's libraries, and the host brings the driver.
ENV NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    MLFLOW_DISABLE_TELEMETRY=true \
    RAY_USAGE_STATS_ENABLED=0 \
    HF_HUB_DISABLE_TELEMETRY=1

# KubeRay's probes call wget.
RUN apt-get update && apt-get install --yes --no-install-recommends wget && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml constraints.txt README.md LICENSE /src/
COPY actspan /src/actspan
# A RayJob needs Ray's dashboard, and the compose file's MLflow needs PostgreSQL's driver.
RUN pip install --no-cache-dir --constraint /src/constraints.txt '/src[video]' 'ray[default]' psycopg2-binary \
    && useradd --create-home --uid 1000 actspan

USER 1000
WORKDIR /home/actspan
# Without this file, Ray's head asks three clouds' metadata addresses where it is running.
RUN echo '{}' > ray_bootstrap_config.yaml
CMD ["actspan", "--help"]
