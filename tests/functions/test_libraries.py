import random

import numpy as np
import pytest
from PIL import Image

import shardfeed
from shardfeed import transforms as T
from tests.support.repeatable import OFFLINE, Case, check_repeatable


def test_real_pipelines_repeat_exactly_and_equal_calls_by_hand(cluster, remote, corpus, monkeypatch):
    for name, value in OFFLINE.items():
        monkeypatch.setenv(name, value)
    v2 = pytest.importorskip("torchvision.transforms.v2")
    timm = pytest.importorskip("timm.data")
    A = pytest.importorskip("albumentations")
    import torch
    from torchvision import tv_tensors

    folder, files, pixels = corpus.pictures(8, sides=(40, 60))
    photos = remote.register(folder)
    masks = [(image[0] > 127).astype(np.uint8) for image in pixels]
    boxes = [[[2.0 + n, 3.0, 20.0 + n, 30.0] for n in range(row % 3)] for row in range(8)]
    for row, mask in enumerate(masks):
        (path := folder.with_name("masks") / files[row].relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(mask).save(path)
    pairs = shardfeed.zip(image=photos, mask=remote.register(folder.with_name("masks")))
    annotated = pairs.with_columns(row=np.arange(8))

    to_float = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
    classify = v2.Compose([v2.RandomResizedCrop(24), v2.TrivialAugmentWide(), *to_float, v2.RandomErasing(0.5)])
    recipe = timm.create_transform(
        32, is_training=True, auto_augment="rand-m9-mstd0.5-inc1", re_prob=0.5, re_mode="pixel"
    )
    detect = v2.Compose(
        [
            v2.RandomPhotometricDistort(),
            v2.RandomZoomOut(),
            v2.RandomHorizontalFlip(),
            v2.SanitizeBoundingBoxes(),
            *to_float,
        ]
    )
    flips = A.Compose([A.RandomCrop(32, 32), A.HorizontalFlip(), A.RandomBrightnessContrast(), A.GaussNoise()])

    def detection(sample):
        image = sample["image"]
        corners = torch.tensor(boxes[sample["row"]], dtype=torch.float32).reshape(-1, 4)
        target = {
            "boxes": tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=image.size[::-1]),
            "mask": tv_tensors.Mask(np.array(sample["mask"])),
            "labels": torch.arange(len(corners)),
        }
        image, target = detect(image, target)
        return {"image": image, **target}

    def segmentation(sample):
        return flips(image=np.asarray(sample["image"]), mask=np.asarray(sample["mask"]))

    def sample(row):
        return {"image": Image.open(files[row]), "mask": Image.fromarray(masks[row]), "row": row}

    def segmentation_by_hand(row, seed):
        flips.set_random_state(np.random.default_rng(seed), random.Random(seed))
        made = segmentation(sample(row))
        return {"image": made["image"].transpose(2, 0, 1), "mask": made["mask"]}

    def on_image(function):
        return Case(
            photos, {"transform": {"image": function}}, lambda row, _: {"image": function(sample(row)["image"])}
        )

    def mapping(function):
        return {"transform": T.Map(function), "decode": {"mask": "index"}}

    cases = {
        "torchvision": on_image(classify),
        "timm": on_image(recipe),
        "detection": Case(annotated, mapping(detection), lambda row, _: detection(sample(row))),
        "albumentations": Case(annotated, mapping(segmentation), segmentation_by_hand),
    }
    check_repeatable(cluster, cases)

    # Two flips that shared their draws would always come together, and two pipelines would always agree.
    first, second = (A.Compose([A.HorizontalFlip(), A.VerticalFlip()]) for _ in range(2))
    square = np.arange(4, dtype=np.uint8).reshape(2, 2)
    corners = T.Map(
        lambda _: {"a": first(image=square)["image"][0, 0], "b": second(image=square)["image"][0, 0]}, "label"
    )
    with remote.register(corpus.table(label=range(400))).loader(400, seed=0, transform=corners) as loader:
        batch = loader.peek()
    assert len(set(zip(batch["a"].tolist(), batch["b"].tolist(), strict=True))) == 16


def test_a_private_torch_generator_is_seeded_for_each_sample(remote, corpus):
    torch = pytest.importorskip("torch")
    own = torch.Generator()
    stage = T.Map(lambda _: {"x": torch.rand((), generator=own)})
    batch = remote.register(corpus.table(n=range(8))).loader(8, transform=stage).peek()
    seeds = [(seed + 0x9E3779B9) % 2**32 for seed in batch.seeds.tolist()]
    assert batch["x"].tolist() == [torch.rand((), generator=own.manual_seed(seed)).item() for seed in seeds]
