# From the project's root: docker build --file deploy/Dockerfile --tag dosefarm .
FROM python:3.11-slim

ENV NUMBA_CACHE_DIR=/var/cache/dosefarm BIND=0.0.0.0:8000 PYTHONUNBUFFERED=1
WORKDIR /source
COPY requirements.txt ./
RUN pip install --no-cache-dir --requirement requirements.txt
COPY pyproject.toml README.md LICENSE ./
COPY config config
COPY farm farm
COPY workers workers
RUN pip install --no-cache-dir --no-deps . \
    && useradd --system --uid 999 --create-home dosefarm \
    && install --directory --owner dosefarm /var/cache/dosefarm /backups

USER 999
WORKDIR /home/dosefarm
RUN dosefarm warm_up
EXPOSE 8000
CMD ["gunicorn", "--config", "python:config.gunicorn"]
