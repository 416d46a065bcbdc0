import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from shardfeed import transforms as T
from shardfeed.transforms.output_schema import output_schema
from shardfeed.v1.dataset_pb2 import Field
from shardfeed_services.worker.transforms.processor import Processor
from tests.transforms import example_plugins
from tests.transforms.harness import encode, one, photo, process, rows

PHOTO = photo(40, 60)
FILE = encode(PHOTO)
FLIP = T.RandomHorizontalFlip(1)
CLASSES = np.random.default_rng(0).choice([0, 7, 200], (40, 60))
TO_TENSOR = T.Plugin("rearrange", axes=(2, 0, 1))


@pytest.fixture(scope="module")
def processor():
    with Processor(1, 0, [example_plugins.__name__]) as processor:
        yield processor


@pytest.mark.parametrize(
    ("layout", "box", "expected"),
    [
        ("XYXY", [10, 4, 30, 20, 5], [15, 8, 25, 40, 5]),
        ("XYWH", [10, 4, 20, 16, 5], [15, 8, 10, 32, 5]),
        ("CXCYWH", [20, 12, 20, 16, 5], [20, 24, 10, 32, 5]),
    ],
)
def test_boxes_are_flipped_and_scaled_as_coordinates(layout, box, expected):
    operations = [T.Layout({"target": layout}), FLIP, T.Resize((80, 30))]
    _, (moved, empty) = rows(operations, image=[FILE] * 2, target=[np.array([box]), np.zeros((0, 5), int)])
    assert_array_equal(moved, np.array([expected], np.float32), strict=True)
    assert empty.shape == (0, 5)


@pytest.mark.parametrize(
    "crop", [T.RandomCrop(24, padding=4), T.CenterCrop((50, 30)), T.RandomResizedCrop(32, interpolation="nearest")]
)
def test_a_box_still_frames_its_object_after_any_crop(crop):
    image = np.zeros((40, 60, 3), np.uint8)
    image[10:22, 8:30] = 255
    operations = [T.Layout({"boxes": "xyxy"}), crop, T.RandomHorizontalFlip()]
    for pixels, (box,) in zip(
        *rows(operations, image=[encode(image)] * 40, boxes=[np.array([[8, 10, 30, 22]])] * 40), strict=True
    ):
        y, x = np.nonzero(pixels[:, :, 0])
        if len(y):
            assert_allclose(box, [x.min(), y.min(), x.max() + 1, y.max() + 1], atol=0.501)
        else:
            assert min(box[2:] - box[:2]) <= 0.5


@pytest.mark.parametrize(
    ("name", "shape"), [("boxes", (3, 12)), ("target", (3, 4)), ("target", (17, 2)), ("target", (2, 17, 3))]
)
def test_what_may_be_coordinates_is_not_taken_for_an_image(name, shape):
    with pytest.raises(ValueError, match=rf"may hold coordinates.*Layout\(\{{'{name}': 'XYXY'\}}\)"):
        process([FLIP], image=[FILE], **{name: [np.zeros(shape, np.float32)]})


@pytest.mark.parametrize("name", ["pose", "segmentation"])
def test_an_array_that_is_shaped_nothing_like_its_image_is_not_taken_for_one(name):
    people = np.ones((2, 51), np.float32)
    with pytest.raises(ValueError, match=rf"'{name}' is 2 x 51 beside an image of 40 x 60"):
        process([FLIP], image=[FILE], **{name: [people]})
    assert rows([T.Layout({name: "HW"}), FLIP], image=[FILE], **{name: [people]})[1][0].shape == (2, 51)


def test_boxes_in_fractions_are_refused_and_no_boxes_at_all_are_not():
    operations = [T.Layout({"boxes": "CXCYWH"}), FLIP]
    with pytest.raises(ValueError, match="fractions of the image"):
        process(operations, image=[FILE], boxes=[np.array([[0.25, 0.5, 0.1, 0.2]])])
    assert rows(operations, image=[FILE], boxes=[np.array([])])[1][0].size == 0


@pytest.mark.parametrize("name", ["label", "labels", "segmentation", "annotation", "label_map"])
@pytest.mark.parametrize(
    "classes", [encode(CLASSES.astype(np.uint8)), CLASSES.astype(np.float32)], ids=["png", "floats"]
)
def test_what_is_named_as_an_annotation_gains_no_classes(name, classes):
    _, (found,) = rows([T.Resize(25)], image=[FILE], **{name: [classes]})
    assert set(np.unique(found)) == {0, 7, 200}


@pytest.mark.parametrize(("name", "dtype"), [("mask", "uint8"), ("seg_masks", "float32"), ("labels", "int64")])
def test_an_array_that_is_named_as_a_mask_gains_no_classes(name, dtype):
    operations, mask = [T.RandomResizedCrop(32), T.ToDtype("uint16", scale=True)], CLASSES.astype(dtype)
    _, (found,) = rows(operations, image=[FILE], **{name: [mask]})
    _, (expected,) = rows(operations, image=[FILE], other=[mask], index=["other"])
    assert_array_equal(found, expected, strict=True)
    assert set(np.unique(found)) == {0, 7, 200}


@pytest.mark.parametrize("classes", [CLASSES, CLASSES.astype(np.uint8), CLASSES[None]])
@pytest.mark.parametrize("operation", [T.Resize(25), T.Normalize(0.5, 0.5, scale=1), T.ToDtype("float32", True)])
def test_other_integers_beside_an_image_must_be_explained(classes, operation):
    with pytest.raises(ValueError, match=r"decode=\{'truth': 'index'\} for a mask"):
        process([operation], image=[FILE], truth=[classes])


def test_integers_are_blended_once_they_are_said_to_be_an_image_and_cropped_either_way():
    _, (grey,) = rows([T.Layout({"scan": "HW"}), T.Resize(25)], image=[FILE], scan=[CLASSES])
    assert len(np.unique(grey)) > 3
    assert_array_equal(rows([FLIP], image=[FILE], truth=[CLASSES])[1][0], CLASSES[:, ::-1])


@pytest.mark.parametrize("shape", [(64, 64, 13), (20, 20, 200), (30, 40, 200), (12, 12, 12), (32, 32, 4)])
def test_bands_are_not_flipped_for_columns(shape):
    values = np.random.default_rng(0).random(shape, np.float32)
    with pytest.raises(ValueError, match=r"Layout\(\{'image': 'HWC'\}\)"):
        one([FLIP], values)
    assert_array_equal(one([T.Layout("HWC"), FLIP], values), values[:, ::-1])
    assert_array_equal(one([T.Layout("CHW"), FLIP], values), values[:, :, ::-1])


@pytest.mark.parametrize("shape", [(13, 64, 48), (200, 14, 14), (1, 28, 28)])
def test_channels_that_plainly_come_first_need_no_word(shape):
    values = np.random.default_rng(0).random(shape, np.float32)
    assert_array_equal(one([FLIP], values), values[:, :, ::-1])


def test_a_plugin_may_return_its_channels_first(processor):
    assert_array_equal(one([TO_TENSOR, FLIP], FILE, processor=processor), PHOTO[:, ::-1])
    planar, to_array = PHOTO.transpose(2, 0, 1), T.Plugin("rearrange", axes=(1, 2, 0))
    assert_array_equal(one([to_array, FLIP], planar, processor=processor), planar[:, :, ::-1])


@pytest.mark.parametrize("operations", [[T.Plugin("rearrange", axes=(2, 0, 1), keep=3)], [TO_TENSOR, TO_TENSOR]])
def test_a_plugins_axes_are_not_guessed_where_both_readings_fit(processor, operations):
    with pytest.raises(ValueError, match="say where its channels are"):
        one(operations, FILE, processor=processor)
    result = process([operations[0], T.Layout("CHW"), FLIP], image=[FILE], processor=processor)
    found = result.values[0][0]
    assert result.channels_last == [False]
    assert_array_equal(found[:, :, ::-1], PHOTO.transpose(2, 0, 1)[:, : found.shape[1], : found.shape[2]])


@pytest.mark.parametrize(
    ("operations", "columns", "message"),
    [
        ([T.Layout("CHW")], {"image": [FILE]}, "is H x W x C here"),
        ([T.Layout("XYXY")], {"points": [np.zeros((5, 2))]}, "of shape"),
        ([T.Layout({"nope": "HW"})], {"image": [FILE]}, "Layout names"),
        ([T.Layout({"a": "XYXY"}), FLIP], {"a": [np.zeros((5, 4))], "image": [FILE]}, "come first"),
        ([T.ToDtype("uint8")], {"a": [np.array([256])]}, "holds 256"),
        ([T.ToDtype("uint8", scale=True)], {"a": [np.array([200.0])]}, "expected 0 to 1"),
    ],
)
def test_a_statement_that_cannot_be_true_is_refused(operations, columns, message):
    with pytest.raises(ValueError, match=message):
        process(operations, **columns)


@pytest.mark.parametrize(
    ("operations", "shape", "dtype"),
    [
        ([T.RandomCrop((8, 9)), FLIP, T.Grayscale()], (1, 8, 9), "uint8"),
        ([T.Resize(20), T.ToDtype("float32", scale=True)], (3, -1, -1), "float32"),
        ([T.Resize((5, 6)), T.Truncate(2)], (2, 5, 6), "uint8"),
    ],
)
def test_the_schema_foretells_the_values(operations, shape, dtype):
    fields = {"image": Field(dtype="uint8", shape=(3, 40, 60))}
    [schema] = output_schema(fields, (), [each.to_proto(["image"]) for each in operations])[-1]
    found = one(operations, PHOTO.transpose(2, 0, 1))
    assert (schema.shape, schema.dtype, found.dtype) == (shape, dtype, dtype)
    assert all(size in (-1, real) for size, real in zip(shape, found.shape, strict=True))
