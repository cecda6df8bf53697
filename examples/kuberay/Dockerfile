# From the repository's root: docker build -f examples/kuberay/Dockerfile -t REGISTRY/regrow .
FROM rayproject/ray:2.61.0-py312
COPY --chown=ray pyproject.toml README.md LICENSE /home/ray/regrow/
COPY --chown=ray src /home/ray/regrow/src
RUN pip install --no-cache-dir /home/ray/regrow
COPY examples/kuberay/train.py /home/ray/train.py
