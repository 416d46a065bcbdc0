"""DALI on the CPU, with its Caffe reader. It shuffles within a buffer."""

from contextlib import ExitStack

from nvidia.dali import fn, pipeline_def, types

from benchmarks.contestants import SHUFFLE_BUFFER, Epoch
from benchmarks.workloads import SIDE, Workload


def start(workload: Workload, stack: ExitStack, threads: int) -> Epoch:
    @pipeline_def(batch_size=workload.batch_size, num_threads=threads, device_id=None, seed=0)
    def graph():
        data, labels = fn.readers.caffe(path=str(workload.datums()), random_shuffle=True, initial_fill=SHUFFLE_BUFFER)
        if workload.name == "tokens":
            return fn.pad(fn.reinterpret(data, dtype=types.INT32, shape=[-1], layout="")), labels
        if workload.name != "jpeg":
            # The reader calls the bytes H x W x C, without moving them.
            return fn.reshape(data, shape=workload.shape, layout="CHW"), labels
        crop = workload.crop
        images = fn.decoders.image_random_crop(data, random_area=crop.scale, random_aspect_ratio=crop.ratio)
        images = fn.resize(images, size=(SIDE, SIDE), interp_type=types.INTERP_LINEAR, antialias=True)
        return fn.flip(images, horizontal=fn.random.coin_flip(probability=crop.flip)), labels

    pipeline = graph()
    pipeline.build()

    def epoch():
        while True:
            values, labels = pipeline.run()
            yield workload.batch_size, values.as_tensor(), labels.as_tensor()

    return epoch
