import numpy as np
import pytest

from shardfeed import transforms as T
from shardfeed.v1 import worker_pb2
from shardfeed.v1.dataset_pb2 import Field
from shardfeed.v1.transform_pb2 import Operation
from shardfeed_services.worker.transforms.processor import Input, Processor
from tests.transforms.harness import compile_transforms

FIELDS = {
    "image": Field(name="image", kind=Field.IMAGE),
    "mask": Field(name="mask", kind=Field.IMAGE),
    "text": Field(name="text", kind=Field.TEXT),
    "label": Field(name="label", dtype="int64"),
    "tokens": Field(name="tokens", dtype="int32", shape=[-1]),
    "raw": Field(name="raw", dtype="uint8", shape=[3, 32, 32]),
    "interleaved": Field(name="interleaved", dtype="uint8", shape=[32, 32, 3]),
}
NORMALIZE = T.Normalize(0.5, 0.5)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: T.Resize(), "the size is 0"),
        (lambda: T.Resize(-1), "size is -1"),
        (lambda: T.Resize(10**6), "the size is 1000000"),
        (lambda: T.Resize(32, height=32), "both"),
        (lambda: T.Resize((8, 8), max_size=9), "max_size"),
        (lambda: T.Resize(32, max_size=32), "more than the size"),
        (lambda: T.Resize(32, "cubic"), "expected one of"),
        (lambda: T.Resize(32, antialias=False), "always antialiased"),
        (lambda: T.CenterCrop(16_000), "80,000,000 pixels"),
        (lambda: T.CenterCrop((1, 2, 3)), "1 or 2 integers"),
        (lambda: T.RandomCrop(8, padding_mode="wrap"), "padding_mode"),
        (lambda: T.RandomResizedCrop(8, scale=(1, 0.1)), "scale"),
        (lambda: T.RandomResizedCrop(8, ratio=(0, np.nan)), "ratio"),
        (lambda: T.RandomHorizontalFlip(2), "p is 2"),
        (lambda: T.Grayscale(2), "1 or 3"),
        (lambda: T.Truncate(0), "at least 1"),
        (lambda: T.Normalize([123.7, 116.3, 103.5], 58), "scale=1"),
        (lambda: T.Normalize(0.5, 0), "std"),
        (lambda: T.Normalize([0.5] * 3, [0.5] * 2), "as many"),
    ],
)
def test_wrong_arguments_are_refused_at_once(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        ({"picture": [T.Resize(8)]}, "expected some of the fields"),
        ({"text": [T.Truncate(8)]}, "holds text"),
        ({"tokens": [T.Resize(8)]}, "not an image"),
        ({"label": [NORMALIZE]}, "not an image"),
        ({"image": [T.Truncate(8)]}, "not a sequence"),
        ({"interleaved": [T.RandomHorizontalFlip()]}, "looks like H x W x C"),
        ({"image": [NORMALIZE, T.Resize(8)]}, "put it last"),
        ({"image": [T.Resize(8)], ("image", "mask"): [T.Resize(8)]}, "more than once"),
        ({"image": [NORMALIZE], ("image", "raw"): [NORMALIZE]}, "twice"),
        ({"image": [T.RandomCrop(8, fill={"mask": 255})]}, "fill names"),
        ({"raw": [T.Normalize([0.5] * 4, 1)]}, "3 channels"),
        ({"image": [T.Grayscale()] * 65}, "at most 64"),
    ],
)
def test_a_transform_that_does_not_fit_its_fields_is_refused(transform, message):
    with pytest.raises(ValueError, match=message):
        compile_transforms(transform, FIELDS)


def test_a_plugin_takes_only_plain_arguments():
    with pytest.raises(TypeError, match="use the function itself as the operation"):
        T.Plugin("apply", function=np.flip)


@pytest.mark.parametrize(
    "transform",
    [{("image", "mask"): [T.Resize(8), NORMALIZE]}, {("image", "mask"): [T.Resize(8)], "image": [NORMALIZE]}],
)
def test_normalize_stays_in_the_client_and_off_masks(transform):
    (message,), normalize = compile_transforms(transform, FIELDS, index=["mask"])
    assert (list(message.fields), len(message.operations)) == (["image", "mask"], 1)
    assert normalize == {"image": NORMALIZE}


@pytest.mark.parametrize(
    ("operation", "form"),
    [
        (Operation(), worker_pb2.VALUES),
        (Operation(center_crop={"size": {"height": 2**32 - 1, "width": 1}}), worker_pb2.VALUES),
        (Operation(resize={"shorter": 8, "interpolation": 99}), worker_pb2.VALUES),
        (Operation(random_crop={"size": {"height": 1, "width": 1}, "padding": [1]}), worker_pb2.VALUES),
        (Operation(resize={"shorter": 8}), worker_pb2.ENCODED),
    ],
)
def test_the_worker_checks_messages_that_were_filled_by_hand(operation, form):
    with Processor(1, 0) as processor, pytest.raises(ValueError, match=r"empty|expected|not decoded"):
        processor.compile([Input("data", "image", FIELDS["image"], form)], [operation])
