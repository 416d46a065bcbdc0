"""What a list of operations makes of a group of fields, worked out before any sample is read.

The client and the workers both ask here, so they agree on each field's dtype and axes, and on what cannot be done.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum

from shardfeed.items import leaves
from shardfeed.schema.roles import MASKS, Role, role_of
from shardfeed.transforms.checks import MAX_OPERATIONS, check_operation, kind_of, needs_images
from shardfeed.v1.dataset_pb2 import Field
from shardfeed.v1.transform_pb2 import Function, Operation

# Rows of boxes or points have up to this many columns: four corners and a class.
_MOST_COORDINATES = 9
# A first dimension up to this, before two larger ones, is taken for bands.
_MOST_BANDS = 16


class Arrangement(Enum):
    """What a field's dimensions mean."""

    HWC = "H x W x C"
    CHW = "C x H x W"
    HW = "H x W"
    XYXY = "boxes as left, top, right, bottom"
    XYWH = "boxes as left, top, width, height"
    CXCYWH = "boxes as centre x, centre y, width, height"
    OTHER = "any array"


BOXES = (Arrangement.XYXY, Arrangement.XYWH, Arrangement.CXCYWH)


@dataclass(frozen=True)
class Schema:
    """One field's values at one point of a transform. A `dtype` or `shape` of None shows only in each sample."""

    name: str
    kind: Field.Kind
    dtype: str | None
    shape: tuple[int, ...] | None
    """With -1 where samples differ."""
    layout: Arrangement
    stated: bool = False
    """The format or the user gave the layout. Otherwise it is read from the stored shape."""
    discrete: bool = False
    """Its values stand for classes, and are never blended."""
    doubt: str = ""
    """Why image operations cannot rely on the layout."""
    may_be_mask: bool = False
    guessed: bool = False
    """Nothing but its number of dimensions says that this array is an image."""
    source_dtype: str = ""
    source_shape: tuple[int, ...] = ()
    """What the field was made from. That tells sequences and classes, which a crop or a cast leaves what they are."""
    given_as: str = leaves.ARRAY
    """The type in which a user's function is given it: that in which the last one returned it."""
    copies: int = 0
    """If not 0, a sample has this many values, stacked. `shape` and `layout` are those of one."""

    @property
    def likely_dtype(self) -> str:
        """Its dtype or, where only a sample can show that, the best guess."""
        return self.dtype or self.source_dtype or "uint8"

    @property
    def channels(self) -> int:
        """How many an image has, or -1."""
        if self.layout is Arrangement.HW:
            return 1
        return self.shape[2 if self.layout is Arrangement.HWC else 0] if self.shape else -1

    @property
    def sides(self) -> tuple[int, ...]:
        """An image's height and width, or -1."""
        return (-1, -1) if not self.shape else self.shape[1:] if self.layout is Arrangement.CHW else self.shape[:2]

    @property
    def holds_levels(self) -> bool:
        """Whether what changes a group's brightness, as Normalize does, applies to this field."""
        return self.layout not in BOXES and not (
            self.discrete and (self.kind == Field.ARRAY or self.layout is Arrangement.HW)
        )


def output_schema(
    fields: Mapping[str, Field | Schema], index: Collection[str], operations: Sequence[Operation]
) -> list[list[Schema]]:
    """A group's schemas as it is read, and then after each operation. ValueError if an operation does not fit.

    A field is as it is stored, or as a stage has left it. `index` names those that are decoded as "index".
    """
    if len(operations) > MAX_OPERATIONS:
        raise ValueError(f"a transform has {len(operations)} operations, expected at most {MAX_OPERATIONS}")
    group = {name: it if isinstance(it, Field) else _as_field(it) for name, it in fields.items()}
    stages = [[it if isinstance(it, Schema) else _stored(name, group, name in index) for name, it in fields.items()]]
    if lists := [schema.name for schema in stages[0] if schema.kind == Field.IMAGES]:
        if operations and (len(fields) > 1 or any(operation.HasField("call") for operation in operations)):
            raise refusal_for_lists(lists[0])
        output_schema({lists[0]: Field(kind=Field.IMAGE)}, index, operations)  # each image takes them by itself
        return stages * (len(operations) + 1)
    for operation in operations:
        check_operation(operation)
        stages.append(_after(operation, stages[-1]))
    return stages


def check_image(title: str, schema: Schema) -> None:
    """Raises ValueError unless the field holds images whose axes are beyond doubt."""
    if schema.layout not in (Arrangement.HWC, Arrangement.CHW, Arrangement.HW):
        several = schema.kind == Field.ARRAY and len(schema.shape or ()) == 4
        raise ValueError(
            f"{title}: field {schema.name!r} is not an image; expected an image file, H x W or C x H x W"
            + (". For several crops, have the function return one, and give T.On copies=" if several else "")
        )
    if schema.doubt:
        raise ValueError(f"{title}: field {schema.name!r} {schema.doubt}")


def check_no_hidden_mask(title: str, group: Sequence[Schema]) -> None:
    """Raises ValueError if an operation that changes values could meet class numbers beside an image."""
    levels = [schema for schema in group if schema.holds_levels]
    for schema in levels:
        if schema.may_be_mask and len(levels) > 1:
            raise ValueError(
                f"{title}: field {schema.name!r} holds integers, which may be an image's levels or a mask's classes; "
                f"pass decode={{{schema.name!r}: 'index'}} for a mask, or for an image put "
                f"Layout({{{schema.name!r}: {schema.layout.name!r}}}) first"
            )


def refusal_for_lists(name: str) -> ValueError:
    return ValueError(
        f"{name!r} holds lists of images, which take one stage of their own, of built-in operations and Plugins; "
        "leave the field out of other stages, as with Map(function, fields=[...])"
    )


def _stored(name: str, group: Mapping[str, Field], index: bool) -> Schema:
    field = group[name]
    given_as = leaves.PIL if field.kind == Field.IMAGE else field.given_as
    schema = _as_read(name, group, index)
    return replace(schema, source_dtype=field.dtype, source_shape=tuple(field.shape), given_as=given_as)


def _as_field(schema: Schema) -> Field:
    if schema.kind != Field.ARRAY:
        return Field(kind=schema.kind)
    return Field(dtype=schema.dtype, shape=schema.shape, channels_last=schema.layout is Arrangement.HWC)


def returned_schema(output: Field, before: Schema | None) -> Schema:
    """What a user's function gives in place of `before`. One sample cannot tell which sizes vary, so any may."""
    name, seen = output.name, tuple(output.shape)
    picture = output.given_as.startswith(leaves.PIL)
    stored = before is not None and before.kind == Field.IMAGE and output.kind == Field.ARRAY and len(seen) in (2, 3)
    array = output.given_as == leaves.ARRAY
    last = len(seen) == 3 and (picture or (stored and array and not seen[0] <= 4 < seen[2]))
    field = Field(kind=output.kind, dtype=output.dtype, shape=seen, channels_last=last)
    schema = _as_read(name, {name: field}, False)
    if output.kind != Field.ARRAY:
        return schema
    if stored or picture:
        schema = replace(schema, stated=picture, doubt="", guessed=False, may_be_mask=schema.may_be_mask and not stored)
    fixed = {Arrangement.HWC: 2, Arrangement.CHW: 0}.get(schema.layout) if not schema.doubt else None
    if len(seen) == 2 and (role_of(name) is Role.BOXES or output.given_as.endswith("BoundingBoxes")):
        fixed = 1
    shape = tuple(size if axis == fixed else -1 for axis, size in enumerate(seen))
    # Float labels of one size are targets of a loss that has no ignored value.
    source = seen if "float" in output.dtype and role_of(name) is Role.LABELS else shape
    schema = replace(schema, shape=shape, source_dtype=output.dtype, source_shape=source, given_as=output.given_as)
    if output.given_as.endswith("Mask") or (before and before.discrete and "float" not in output.dtype):
        schema = replace(schema, discrete=True)
    if before and stored:
        return replace(schema, kind=before.kind, source_dtype=before.source_dtype, source_shape=before.source_shape)
    if before and before.layout in BOXES and len(seen) == 2:
        return replace(schema, layout=before.layout, stated=True, doubt="", may_be_mask=False, guessed=False)
    return schema


def _called(function: Function, group: list[Schema]) -> list[Schema]:
    if not function.outputs:
        return [replace(schema, dtype=None, shape=None) for schema in group]
    if [output.name for output in function.outputs] != [schema.name for schema in group]:
        raise ValueError(f"{function.name} has {len(function.outputs)} outputs, expected one named for each field")
    return [
        # An image that has become grey keeps its axis of channels.
        replace(new, layout=old.layout, shape=(-1, -1, 1))
        if new.kind == Field.IMAGE and (old.layout, new.layout) == (Arrangement.HWC, Arrangement.HW)
        else new
        for old, new in zip(group, map(returned_schema, function.outputs, group), strict=True)
    ]


def _as_read(name: str, group: Mapping[str, Field], index: bool) -> Schema:
    field, role = group[name], role_of(name)
    discrete = index or role in (*MASKS, Role.ANNOTATION)
    labels = role in (Role.LABELS, Role.TAGS)
    if field.kind == Field.IMAGE:
        if index:
            return Schema(name, field.kind, None, (-1, -1), Arrangement.HW, stated=True, discrete=True)
        # A TIFF may have any number of bands.
        return Schema(name, field.kind, None, (-1, -1, -1), Arrangement.HWC, stated=True, discrete=discrete or labels)
    if field.kind != Field.ARRAY:
        return Schema(name, field.kind, None, None, Arrangement.OTHER)
    shape, integers = tuple(field.shape), "int" in field.dtype
    layout = {2: Arrangement.HW, 3: Arrangement.HWC if field.channels_last else Arrangement.CHW}.get(
        len(shape), Arrangement.OTHER
    )
    discrete |= (labels and len(shape) == 2) or (integers and role is Role.LABELS)
    schema = Schema(name, field.kind, field.dtype, shape, layout, layout is Arrangement.HWC, discrete)
    colour = schema.stated or (schema.channels == 3 and field.dtype in ("uint8", "uint16"))
    schema = replace(schema, may_be_mask=integers and not colour, guessed=not (schema.stated or index or role in MASKS))
    if layout is Arrangement.CHW and not _has_channels_first(*shape):
        looks = "looks like H x W x C" if 0 < shape[2] <= _MOST_BANDS else "could be H x W x C or C x H x W"
        return replace(
            schema,
            doubt=f"has shape {list(shape)}, which {looks}; "
            f"say which it is by putting Layout({{{name!r}: 'HWC'}}) or Layout({{{name!r}: 'CHW'}}) first",
        )
    if layout is not Arrangement.OTHER and not schema.stated and not index and _may_be_coordinates(schema, group):
        return replace(
            schema,
            doubt=f"has shape {list(shape)}, and may hold coordinates and not pixels; for boxes put "
            f"Layout({{{name!r}: 'XYXY'}}) first, or 'XYWH' or 'CXCYWH', and for an image {layout.name!r}. "
            "Move points with a Plugin",
        )
    return schema


def _has_channels_first(first: int, middle: int, last: int) -> bool:
    if 0 < first <= 4:
        return True
    if 0 < last <= 4 or (first == middle and first > 0):
        return False
    return (middle == last and first != last) or (
        0 < first <= _MOST_BANDS and all(side < 0 or side > first for side in (middle, last))
    )


def _may_be_coordinates(schema: Schema, group: Mapping[str, Field]) -> bool:
    if role_of(schema.name) is Role.BOXES:
        return True
    rows, columns = schema.sides
    if schema.discrete or not 0 < columns <= _MOST_COORDINATES:
        return False
    # Tiny images are known by being as large as the rest of their group.
    others = [tuple(field.shape[:2] if field.channels_last else field.shape[-2:]) for field in group.values()]
    return rows < 0 or any(sides != (rows, columns) for sides in others)


def _after(operation: Operation, group: list[Schema]) -> list[Schema]:
    kind = kind_of(operation)
    op = getattr(operation, kind)
    title = op.DESCRIPTOR.name
    for schema in group:
        if schema.copies:
            raise ValueError(f"{schema.name!r} holds copies; put further operations in the stage that makes them")
    if kind == "call":
        return _called(op, group)
    for schema in group:
        if schema.kind not in (Field.ARRAY, Field.IMAGE):
            found = Field.Kind.Name(schema.kind).lower()
            raise ValueError(f"{title}: field {schema.name!r} holds {found}, expected images or arrays")
    for argument, given in (("fills", operation.random_crop.fills), ("kinds", operation.layout.kinds)):
        if len(given) not in (0, len(group)):
            raise ValueError(f"{title} has {len(given)} {argument}, expected one for each field")
    if needs_images(operation):
        if group[0].layout in BOXES:
            raise ValueError(f"{title}: the boxes {group[0].name!r} come first in their entry, expected their image")
        for schema in group:
            if schema.layout not in BOXES:
                check_image(title, schema)
        if kind in ("resize", "random_resized_crop") and op.interpolation != Operation.NEAREST:
            check_no_hidden_mask(title, group)
        return [_after_image_operation(operation, schema, group[0]) for schema in group]
    match kind:
        case "plugin":
            return [replace(schema, dtype=None, shape=None) for schema in group]
        case "truncate":
            return [_truncated(schema, op.length) for schema in group]
        case "layout":
            return list(map(_declared, group, op.kinds))
    check_no_hidden_mask(title, group)
    return [replace(schema, dtype=op.dtype) if converts(schema, group) else schema for schema in group]


def converts(schema: Schema, group: Sequence[Schema]) -> bool:
    """Whether a group's ToDtype or Normalize applies to this field. It passes over masks and boxes beside an image."""
    return schema.holds_levels or len(group) == 1


def _after_image_operation(operation: Operation, schema: Schema, first: Schema) -> Schema:
    if schema.layout in BOXES:
        return replace(schema, dtype=schema.dtype and ("float64" if schema.dtype == "float64" else "float32"))
    kind, sides, channels = kind_of(operation), schema.sides, schema.channels
    op = getattr(operation, kind)
    if kind == "grayscale":
        channels = op.channels if schema.holds_levels else channels
    elif kind != "random_horizontal_flip":
        # Sizes count the first field's pixels.
        alike = schema is first or (sides == first.sides and -1 not in sides)
        sides = (op.size.height, op.size.width) if alike and op.HasField("size") else (-1, -1)
    return replace(
        schema,
        shape={Arrangement.HWC: (*sides, channels), Arrangement.CHW: (channels, *sides)}.get(schema.layout, sides),
    )


def _truncated(schema: Schema, length: int) -> Schema:
    if schema.shape is None:
        return schema
    if not schema.shape or schema.kind == Field.IMAGE:
        raise ValueError(f"Truncate: field {schema.name!r} is not a sequence; crop an image with CenterCrop")
    return replace(schema, shape=(min(schema.shape[0], length), *schema.shape[1:]))


def _declared(schema: Schema, kind: Operation.Layout.Kind) -> Schema:
    if kind == Operation.Layout.UNCHANGED:
        return schema
    layout, shape = Arrangement[Operation.Layout.Kind.Name(kind)], schema.shape
    if shape is None:
        fits = True
    elif schema.stated:
        fits = layout is schema.layout
    elif layout in BOXES:
        fits = len(shape) in (1, 2) and not 0 < shape[-1] < 4
    else:
        fits = len(shape) == len(layout.name)
    if not fits:
        found = schema.layout.value if schema.stated else f"of shape {list(shape or ())}"
        raise ValueError(
            f"Layout: field {schema.name!r} is {found} here, not {layout.value}; "
            "Layout says what a field holds, and moves nothing"
        )
    return replace(schema, layout=layout, stated=True, doubt="", may_be_mask=False, guessed=False)
