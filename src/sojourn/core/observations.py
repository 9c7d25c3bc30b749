"""Any nest of arrays as one vector, so that nothing downstream needs two paths."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, Literal, TypeAlias

import numpy as np

from sojourn.core import images, rows
from sojourn.core.arrays import Array, namespace
from sojourn.core.errors import InputError
from sojourn.core.origins import MOST_OFFSET, origin_of

MOST_FEATURES = 4096
"""Besides images. These go to dense layers, so more would be slow and would not learn."""
MOST_PIXELS = 2**16
"""Counting every channel of every image, once they are shrunk."""
MOST_GIVEN = 2**23
IMAGE_SIDE, COARSE_SIDE = 42, 16
MASK, SEEN = "action_mask", "observation"
"""PettingZoo's names for the legal actions, and for what an agent observes besides."""
GOALS = ("achieved_goal", "desired_goal")

Route: TypeAlias = tuple[str | int, ...]


@dataclass(frozen=True)
class Field:
    """One array of an observation. `path` leads to it through dicts and tuples."""

    path: Route
    shape: tuple[int, ...]
    dtype: str = "float32"
    categories: int = 0
    """If positive, each entry is one of this many integers from `start`, encoded one-hot."""
    start: int = 0
    pool: int = 0
    """If positive, it is an image, and squares this many pixels wide are encoded as their mean."""
    origin: tuple[float, ...] = ()
    """If given, each entry is encoded as its distance from this, since float32 would lose it."""

    @property
    def name(self) -> str:
        return "/".join(map(str, self.path))

    @property
    def picture(self) -> tuple[int, int, int]:
        """The height, width and channels of an image once it is encoded."""
        if not (sizes := images.picture(self.shape, self.dtype)):
            raise ValueError(f"an array of shape {self.shape} is no image")
        return sizes[0] // self.pool, sizes[1] // self.pool, sizes[2]

    @cached_property
    def size(self) -> int:
        return math.prod(self.picture if self.pool else self.shape) * max(self.categories, 1)

    def pick(self, observation: Any) -> np.ndarray:
        try:
            for key in self.path:
                observation = observation[key]
        except (KeyError, IndexError, TypeError):
            raise InputError(f"The observation has no field {self.name!r}.") from None
        value = np.asarray(observation)
        if value.ndim == 0 and self.shape == (1,):  # a table's lone column
            return value[None]
        if value.shape[max(value.ndim - len(self.shape), 0) :] != self.shape:
            what = f"field {self.name!r}" if self.path else "an observation"
            raise InputError(f"Expected {what} of shape {self.shape}, but got {value.shape}.")
        return value

    def encode(self, value: Array) -> Array:
        leading = value.shape[: value.ndim - len(self.shape)]
        if self.categories:
            choices = np.arange(self.start, self.start + self.categories)
            value = (value[..., None] == choices).astype(np.float32)
        if self.origin:
            value = value - np.reshape(self.origin, self.shape)
        if self.pool:
            value = images.shrunk(images.channels_last(value, self.shape), self.pool)
        return value.reshape((*leading, self.size))

    def decode(self, flat: np.ndarray) -> np.ndarray:
        leading = flat.shape[:-1]
        if self.categories:
            flat = flat.reshape(*leading, -1, self.categories).argmax(-1) + self.start
        if self.origin:
            flat = flat + np.array(self.origin)
            flat = flat if np.dtype(self.dtype).kind == "f" else flat.round()
        return flat.reshape(leading + self.shape).astype(self.dtype)[()]

    def centred(self, values: np.ndarray) -> "Field":
        """With an origin, if these consecutive values need one."""
        if self.categories or images.picture(self.shape, self.dtype):
            return self
        if not (origin := origin_of(values)).any():
            return self
        return replace(self, dtype=str(values.dtype), origin=tuple(origin.ravel().tolist()))

    def __str__(self) -> str:
        origins = ", ".join(f"{each:.15g}" for each in self.origin if each)
        plain = f"{self.name} {self.shape}".strip()
        return f"{plain} measured from {origins}" if origins else plain


@dataclass(frozen=True)
class Mask:
    """Where the legal actions are given: in `info`, in a field, or in columns from `start`."""

    size: int
    source: Literal["info", "field", "columns"]
    start: int = 0


@dataclass(frozen=True)
class Observations:
    """Fields laid side by side, and then any action mask, with 1 for each legal choice."""

    fields: tuple[Field, ...]
    mask: Mask | None = None

    @cached_property
    def size(self) -> int:
        return self.legal.stop

    @cached_property
    def legal(self) -> slice:
        """Where the mask lies. Without one this is empty."""
        start = sum(field.size for field in self.fields)
        return slice(start, start + (self.mask.size if self.mask else 0))

    @property
    def reads_info(self) -> bool:
        return self.mask is not None and self.mask.source == "info"

    @cached_property
    def mask_fields(self) -> tuple[Field, ...]:
        """Several, if the mask is a tuple with an array for each part of the action."""
        return tuple(field for field in self.fields if field.path[:1] == (MASK,))

    @cached_property
    def slices(self) -> dict[Field, slice]:
        edges = pairwise(accumulate((field.size for field in self.fields), initial=0))
        return {field: slice(*edge) for field, edge in zip(self.fields, edges, strict=True)}

    @cached_property
    def pixels(self) -> tuple[slice, ...]:
        """Where the images lie."""
        return tuple(span for field, span in self.slices.items() if field.pool)

    def names(self, columns: Sequence[str] = ()) -> dict[int, str]:
        """What to call each entry, by its place. Pixels have no names."""
        names = {
            span.start + at: f"{field.name or 'obs'}[{at}]"
            if field.size > 1
            else field.name or "obs"
            for field, span in self.slices.items()
            for at in range(0 if field.pool else field.size)
        }
        return dict(enumerate(columns)) if len(columns) == self.legal.start else names

    def centred(self, values: Mapping[str, np.ndarray]) -> "Observations":
        """With origins for the fields that need them, given each one's consecutive values."""
        goals = [values[name] for name in GOALS if name in values]
        if len(goals) == len(GOALS) and goals[0].shape == goals[1].shape:
            # Hindsight writes one goal over the other, so they must be encoded alike.
            values = {**values, **dict.fromkeys(GOALS, np.concatenate(goals))}
        fields = (f.centred(values[f.name]) if f.name in values else f for f in self.fields)
        return replace(self, fields=tuple(fields))

    def as_given(self, observation: Any) -> "Observations":
        """A space may say float32, Gymnasium's default, of large values that come as float64."""

        def widened(field: Field) -> Field:
            value = field.pick(observation)
            is_wide = value.dtype == np.float64 and (abs(value) > MOST_OFFSET).any()
            return (
                replace(field, dtype="float64") if is_wide and field.dtype == "float32" else field
            )

        return replace(self, fields=tuple(map(widened, self.fields)))

    def for_networks(self, image_side: int) -> "Observations":
        """With images marked, and shrunk to fit `image_side`. Only then is encoding lossy."""

        def marked(field: Field) -> Field:
            sizes = None if field.categories else images.picture(field.shape, field.dtype)
            if sizes is None:
                return field
            least = min(sizes[:2]) // images.SMALLEST_SIDE
            return replace(field, pool=min(images.pool_for(*sizes[:2], image_side), least))

        return replace(self, fields=tuple(map(marked, self.fields))).checked()

    def checked(self) -> "Observations":
        pixels = sum(field.size for field in self.fields if field.pool)
        given = sum(math.prod(field.shape) for field in self.fields)
        for count, limit, what, remedy in (
            (self.legal.start - pixels, MOST_FEATURES, "numbers besides images", "Give fewer"),
            (pixels, MOST_PIXELS, "pixel values", "Lower --image-size"),
            (given, MOST_GIVEN, "values as they are given", "Give smaller images"),
        ):
            if count > limit:
                raise InputError(
                    f"Observations {self} come to {count:,} {what}, and the limit is {limit:,}. "
                    f"{remedy}, or leave some fields out. For stacked frames, use --history."
                )
        return self

    def by_name(self, observation: Any, columns: Sequence[str]) -> Any:
        """A plain observation whose entries have labels, as an array in the order of `columns`."""
        field = self.fields[0]
        if field.path or (row := rows.by_name(observation, columns)) is observation:
            return observation
        return row.reshape(row.shape[:-1] + field.shape)

    def encode(self, observation: Any, info: Mapping[str, Any] | None = None) -> np.ndarray:
        """One observation, or a batch, as `(..., size)`. Always a copy."""
        if self.mask is None and len(self.fields) == 1:  # the usual case, at every step
            return self.fields[0].encode(self.fields[0].pick(observation)).astype(np.float64)
        values = [field.pick(observation) for field in self.fields]
        parts = self.parts(values, info.get(MASK) if info else None)
        return np.concatenate(parts, axis=-1, dtype=np.float64)

    def parts(self, values: Sequence[Array], mask: Any = None) -> list[Array]:
        """Each field's value encoded, then the mask. If `info` gave none, all choices are legal."""
        parts = [field.encode(value) for field, value in zip(self.fields, values, strict=True)]
        if self.mask is None:
            return parts
        leading, size = parts[0].shape[:-1], self.mask.size
        if self.mask.source == "field":
            mask = tuple(values[self.fields.index(field)] for field in self.mask_fields)
        elif self.mask.source == "columns":
            mask = parts[0][..., self.mask.start : self.mask.start + size]
        elif mask is None:
            mask = np.ones((*leading, size))
        return [*parts, flat_mask(mask, leading, size)]

    def info(self, flat: np.ndarray) -> dict[str, np.ndarray]:
        """What the environment's `info` said of the legal actions."""
        return {MASK: (flat[..., self.legal] > 0.5).astype(np.int8)} if self.reads_info else {}

    def split(self, flat: np.ndarray) -> dict[Field, np.ndarray]:
        return {field: field.decode(flat[..., span]) for field, span in self.slices.items()}

    def decode(self, flat: np.ndarray) -> Any:
        """The observation as the environment gave it."""
        return nest({field.path: value for field, value in self.split(flat).items()})

    def as_logged(self, flat: np.ndarray) -> np.ndarray:
        """A log keeps no `info`, so all its choices count as legal."""
        if self.reads_info:
            flat = flat.copy()
            flat[..., self.legal] = 1
        return flat

    def recoded(self, flat: np.ndarray, theirs: "Observations") -> np.ndarray:
        """What `theirs` encoded, as this encodes it. Fields may lie in another order."""
        if theirs == self:
            return flat
        if theirs.pixels:  # they stay as small as they were shrunk
            return self._shrunk.encode(theirs.shown(flat), theirs.info(flat))
        return self.encode(theirs.decode(flat), theirs.info(flat))

    def shown(self, flat: np.ndarray) -> Any:
        """As `decode`, but images stay at the size to which they were shrunk, channels last."""
        return self._shrunk.decode(flat)

    @cached_property
    def _shrunk(self) -> "Observations":
        fields = (
            replace(field, shape=field.picture, pool=0) if field.pool else field
            for field in self.fields
        )
        return replace(self, fields=tuple(fields))

    def through(self, flat: Array, see: Callable[[Field, Array], Array]) -> Array:
        """`flat` with each image replaced by the features that `see` finds in it."""
        if not self.pixels:
            return flat
        parts = [
            see(field, flat[..., span].reshape(flat.shape[:-1] + field.picture))
            if field.pool
            else flat[..., span]
            for field, span in self.slices.items()
        ]
        if flat.shape[-1] > self.legal.start:
            parts.append(flat[..., self.legal])
        return namespace(flat).concatenate(parts, axis=-1)

    def coarse(self, flat: Array) -> Array:
        """For comparing observations: images at a low resolution, and no mask. Logs lack one."""

        def glance(field: Field, image: Array) -> Array:
            small = images.shrunk(image, images.pool_for(*field.picture[:2], COARSE_SIDE))
            return small.reshape(*image.shape[:-3], -1)

        return self.through(flat[..., : self.legal.start], glance)

    def __str__(self) -> str:
        fields = ", ".join(map(str, self.fields))
        return f"{fields}, with an action mask" if self.mask else fields


def flat_mask(mask: Any, leading: tuple[int, ...], size: int | None = None) -> Array:
    """`(*leading, size)`, with 1 for each legal choice. A tuple's arrays are laid side by side."""
    listed = isinstance(mask, list) or (isinstance(mask, np.ndarray) and mask.dtype == object)
    if listed and len(leading) == 1:  # a vector environment's, which lacks those not given
        masks = [np.ones(size or 0) if one is None else flat_mask(one, (), size) for one in mask]
        return np.array(masks, np.float32)
    parted = isinstance(mask, tuple) or (listed and not leading and np.ndim(mask[0]) > 0)
    pieces = mask if parted else [mask]
    arrays = [each if hasattr(each, "__array_namespace__") else np.asarray(each) for each in pieces]
    try:
        arrays = [each.reshape((*leading, -1)) for each in arrays]
        flat = namespace(arrays[0]).concatenate(arrays, axis=-1).reshape((*leading, size or -1))
    except ValueError:
        shapes = " and ".join(str(each.shape) for each in arrays)
        raise InputError(
            f"`{MASK}` has shape {shapes}. Give it {size} entries for each observation."
        ) from None
    return 1 - (flat == 0).astype(np.float32)


def path_of(name: str) -> Route:
    """A number in a field's name is a place in a tuple."""
    return tuple(int(key) if key.isdecimal() else key for key in name.split("/") if key)


def nest(leaves: Mapping[Route, Any], as_dict: Any = dict, as_tuple: Any = tuple) -> Any:
    if () in leaves:
        return leaves[()]
    children = {
        key: nest({p[1:]: leaf for p, leaf in leaves.items() if p[0] == key}, as_dict, as_tuple)
        for key in dict.fromkeys(path[0] for path in leaves)
    }
    return as_tuple(children.values()) if 0 in children else as_dict(children)
