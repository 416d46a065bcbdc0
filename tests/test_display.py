import numpy as np
import pytest

from shardfeed_services.display import thumbnail


@pytest.mark.parametrize("shape", [(20, 30), (3, 20, 30), (20, 30, 3), (13, 20, 30), (200, 20, 30)])
def test_a_thumbnail_has_the_images_height_and_width(shape):
    assert thumbnail(np.zeros(shape, np.uint16), 99, 99).size == (30, 20)
