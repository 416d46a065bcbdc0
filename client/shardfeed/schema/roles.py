"""What a field is for, as far as its name says. The names are those of Hugging Face, TRL and PyTorch."""

from __future__ import annotations

import functools
import re
from enum import Enum, auto


class Role(Enum):
    DATA = auto()
    """Tokens, pixels, and whatever else a model takes in."""
    LABELS = auto()
    """Targets, of which a loss passes over those that are -100."""
    TAGS = auto()
    """One class for the sample, or one for each of its items."""
    LOSS_MASK = auto()
    """1 where a token counts in the loss."""
    ATTENTION_MASK = auto()
    """1 where there is a token."""
    SPECIAL_MASK = auto()
    """1 where there is a special token, as padding is."""
    PADDING_MASK = auto()
    """1 where there is padding."""
    MASK = auto()
    """Any other mask, such as a segmentation's."""
    ANNOTATION = auto()
    """Classes, if it is an image."""
    BOXES = auto()
    """Coordinates in an image."""
    SIDE = auto()
    """Numbers that go with the tokens and are not tokens: positions, types, weights."""


LABELS = "labels"
IGNORED_LABEL = -100
MASKS = (Role.LOSS_MASK, Role.ATTENTION_MASK, Role.SPECIAL_MASK, Role.PADDING_MASK, Role.MASK)

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
# Which half of a pair it belongs to, as in attention_mask_chosen.
_HALF = r"(?: (?:chosen|rejected|pos|neg|positive|negative|(?:dis)?preferred|win|winner|lose|loser|good|bad|[a-z]))*"
# The end of a name decides, since a zip puts its member's name in front. The first that matches counts.
_ENDINGS = {
    r"input ids|tokens": Role.DATA,
    r"(?:num|n) (?:labels|tags|masks)": Role.SIDE,
    r"(?:loss|assistant|assistant tokens|completion|response|action|labels?) masks?": Role.LOSS_MASK,
    r"(?<!global )attention masks?|attn masks?": Role.ATTENTION_MASK,
    r"special tokens masks?": Role.SPECIAL_MASK,
    r"key padding masks?": Role.PADDING_MASK,
    r"masks?|mask labels": Role.MASK,
    r"labels|labels? ids": Role.LABELS,
    r"label|tags": Role.TAGS,
    r"seg|segmentations?|annotations?|(?:seg|segmentation|label|class|tri) ?maps?": Role.ANNOTATION,
    r"b?box(?:es)?|keypoints|landmarks|joints|polygons": Role.BOXES,
    r"(?:type|position|segment) ids|offset mapping|(?:seq|sequence) lengths": Role.SIDE,
    r"weights|(?:loss|token) weight|advantages|logps|log ?probs|(?:labels|masks?) .*": Role.SIDE,
}


@functools.lru_cache(maxsize=4096)
def role_of(name: str) -> Role:
    """Letter case, digits and the marks between words make no difference."""
    words = " ".join(_WORD.findall(name)).lower()
    return next((role for end, role in _ENDINGS.items() if re.search(rf"\b(?:{end}){_HALF}$", words)), Role.DATA)


def is_annotation(name: str) -> bool:
    """Whether a field holds labels, a mask or the like for another's tokens."""
    return role_of(name) not in (Role.DATA, Role.BOXES)
