# Build it from the root of the repository:
#   docker build -f examples/container/Dockerfile -t shop-node .
FROM python:3.13-slim

COPY pyproject.toml README.md LICENSE /opt/fusee/
COPY src /opt/fusee/src
RUN pip install --no-cache-dir "/opt/fusee[postgres]" && useradd --uid 10001 shop

WORKDIR /app
COPY examples/container/shop.py .
USER 10001

# The node writes only under these two folders, so the rest of the image can be read-only.
ENV FUSEE_STATE_DIR=/tmp/fusee/state
ENV FUSEE_LOCK_DIR=/tmp/fusee/locks

HEALTHCHECK --interval=30s --timeout=15s --start-period=5m CMD ["fusee", "health", "--local"]

# In this form no shell comes between, so the node is PID 1 and gets the SIGTERM.
CMD ["fusee", "-A", "shop.py", "run", "--log-format", "json", "--shutdown-timeout", "25s"]
