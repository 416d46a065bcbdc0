# One image for the coordinator, the workers and the example trainer. From the repository's root:
#   docker build --file deploy/Dockerfile --tag shardfeed .
FROM python:3.14-slim

COPY pyproject.toml README.md /opt/shardfeed/
COPY client /opt/shardfeed/client
COPY services /opt/shardfeed/services
COPY examples/trainer.py /opt/shardfeed/examples/trainer.py
RUN python -m pip install --no-cache-dir "/opt/shardfeed[all]"

# Any user may write here, so that the workers can run as whoever owns the data.
RUN mkdir -m 1777 /state
ENV SHARDFEED_HOME=/state/shardfeed NUMBA_CACHE_DIR=/state/numba PYTHONUNBUFFERED=1
USER 10001:10001

ENTRYPOINT ["shardfeed"]
CMD ["--help"]
