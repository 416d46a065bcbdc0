"""tf.data on TFRecords, in this process or through the tf.data service. It shuffles within a buffer.

Run as a module, it is that service: a dispatcher and a worker, until standard input closes.
"""

import subprocess
import sys
from contextlib import ExitStack

import tensorflow as tf

from benchmarks.contestants import SHUFFLE_BUFFER, Epoch
from benchmarks.workloads import SIDE, TFRECORD_FILES, Crop, Workload

_FEATURES = {"data": tf.io.FixedLenFeature([], tf.string), "label": tf.io.FixedLenFeature([], tf.int64)}
_PREFETCH = 4


def start(workload: Workload, stack: ExitStack, threads: int, service: bool = False) -> Epoch:
    def parse(records):
        """A whole batch at once."""
        parsed = tf.io.parse_example(records, _FEATURES)
        data, labels = parsed["data"], parsed["label"]
        if workload.name == "tokens":
            return tf.io.decode_raw(data, tf.int32, fixed_length=4 * tf.cast(tf.reduce_max(labels), tf.int32)), labels
        return tf.reshape(tf.io.decode_raw(data, tf.uint8), (-1, *workload.shape)), labels

    paths = sorted(map(str, workload.tfrecords().iterdir()))
    records = tf.data.Dataset.from_tensor_slices(paths).shuffle(TFRECORD_FILES).repeat()
    records = records.flat_map(tf.data.TFRecordDataset).shuffle(SHUFFLE_BUFFER)
    parallel = {"num_parallel_calls": threads, "deterministic": False} if threads > 1 else {}
    if workload.name == "jpeg":
        batches = records.map(lambda record: _photo(record, workload.crop), **parallel).batch(workload.batch_size)
    else:
        batches = records.batch(workload.batch_size).map(parse, **parallel)
    batches = batches.prefetch(_PREFETCH)
    if service:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        server = stack.enter_context(subprocess.Popen([sys.executable, "-m", __name__], text=True, **pipes))
        stack.callback(server.kill)
        distribute = tf.data.experimental.service.distribute(
            "parallel_epochs", server.stdout.readline().strip(), compression=None, data_transfer_protocol="grpc"
        )
        batches = batches.apply(distribute).prefetch(_PREFETCH)

    def epoch():
        for values, labels in batches:
            yield workload.batch_size, values, labels

    return epoch


def _photo(record, crop: Crop):
    parsed = tf.io.parse_single_example(record, _FEATURES)
    corner, size, _ = tf.image.sample_distorted_bounding_box(
        tf.io.extract_jpeg_shape(parsed["data"]),
        tf.zeros((1, 0, 4)),
        min_object_covered=0,
        aspect_ratio_range=crop.ratio,
        area_range=crop.scale,
        max_attempts=10,
        use_image_if_no_bounding_boxes=True,
    )
    window = tf.concat([corner[:2], size[:2]], 0)
    image = tf.io.decode_and_crop_jpeg(parsed["data"], window, channels=3, dct_method="INTEGER_ACCURATE")
    image = tf.cast(tf.image.resize(image, (SIDE, SIDE), antialias=True) + 0.5, tf.uint8)
    return tf.cond(tf.random.uniform(()) < crop.flip, lambda: tf.reverse(image, [1]), lambda: image), parsed["label"]


def _serve() -> None:
    service = tf.data.experimental.service
    dispatcher = service.DispatchServer()
    config = service.WorkerConfig(dispatcher.target.removeprefix("grpc://"), worker_address="localhost:%port%")
    _worker = service.WorkerServer(config)
    print(dispatcher.target, flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    _serve()
