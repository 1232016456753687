# Six images from one lock: `make images`, or --target light, beam, dataflow, training, serving or mlflow.
# whosaid itself is each image's last layer, so a change of source rebuilds no other.
ARG BASE_IMAGE=python:3.11-slim-bookworm
# Supplies the program that Dataflow starts in a worker. Its version must be the lock's apache-beam.
ARG BEAM_IMAGE=apache/beam_python3.11_sdk:2.78.0

FROM ${BASE_IMAGE} AS base
# Kubeflow's launcher copies artifacts into these folders.
RUN useradd --create-home --uid 10001 whosaid \
 && install -d -o whosaid /gcs /s3 /minio \
 && python3 -m venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH HOME=/home/whosaid PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1 \
    MLFLOW_DISABLE_TELEMETRY=true TF_ENABLE_ONEDNN_OPTS=1 KERAS_BACKEND=tensorflow TF_FORCE_GPU_ALLOW_GROWTH=true
WORKDIR /home/whosaid

FROM base AS source
COPY pyproject.toml README.md requirements.txt /source/
COPY docker /source/docker
COPY components /source/components
COPY pipelines /source/pipelines
COPY src /source/src
RUN pip install --no-deps --root /installed /source

# Four images share TensorFlow's layer, which changes with its own pin and with no other.
FROM base AS pins
COPY requirements.txt /
RUN grep '^tensorflow==' /requirements.txt > /tensorflow.txt

FROM base AS tensorflow
COPY --from=pins /tensorflow.txt /opt/
RUN pip install --no-deps -r /opt/tensorflow.txt && rm -r /opt/venv/lib/python3*/site-packages/tensorflow/include

FROM base AS light-packages
COPY docker/light.txt /opt/
RUN pip install --no-deps -r /opt/light.txt

FROM tensorflow AS beam-packages
COPY docker/beam.txt /opt/
RUN pip install --no-deps -r /opt/beam.txt

FROM beam-packages AS training-packages
COPY docker/training.txt /opt/
# CUDA comes from NVIDIA's wheels, and the driver from the node.
RUN pip install --no-deps -r /opt/training.txt \
 && ls -d /opt/venv/lib/python3*/site-packages/nvidia/*/lib > /etc/ld.so.conf.d/nvidia-wheels.conf \
 && ldconfig
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib:/usr/local/nvidia/lib64

FROM tensorflow AS serving-packages
COPY docker/serving.txt /opt/
RUN pip install --no-deps -r /opt/serving.txt

FROM base AS mlflow-packages
COPY docker/mlflow.txt /opt/
RUN pip install --no-deps -r /opt/mlflow.txt

FROM light-packages AS light
USER 10001
COPY --from=source /installed/opt/venv /opt/venv

FROM beam-packages AS beam
USER 10001
COPY --from=source /installed/opt/venv /opt/venv

FROM training-packages AS training
USER 10001
COPY --from=source /installed/opt/venv /opt/venv

FROM ${BEAM_IMAGE} AS beam-sdk

# It stays root: Dataflow's worker writes into folders that the service mounts for root.
FROM beam-packages AS dataflow
COPY --from=beam-sdk /opt/apache/beam /opt/apache/beam
ENV RUN_PYTHON_SDK_IN_DEFAULT_ENVIRONMENT=1
ENTRYPOINT ["/opt/apache/beam/boot"]
COPY --from=source /installed/opt/venv /opt/venv

# MLServer with whosaid's runtime. It holds no model: infra/kubernetes/serving names one.
FROM serving-packages AS serving
# gRPC would refuse an item over 4 MiB.
ENV MLSERVER_MODEL_IMPLEMENTATION=whosaid.registry.mlserver_runtime.Runtime MLSERVER_MODEL_NAME=whosaid \
    MLSERVER_MODEL_URI=/mnt/models MLSERVER_PARALLEL_WORKERS=0 MLSERVER_DEBUG=false \
    MLSERVER_GRPC_MAX_MESSAGE_LENGTH=268435456
USER 10001
CMD ["mlserver", "start", "."]
COPY --from=source /installed/opt/venv /opt/venv

FROM mlflow-packages AS mlflow
USER 10001
ENTRYPOINT ["python3", "/opt/mlflow_server.py"]
COPY docker/mlflow_server.py /opt/
