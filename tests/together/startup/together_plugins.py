def invert(image, rng):
    return ~image
