"""Any nest of arrays as one vector, so that nothing downstream needs two paths."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, TypeAlias

import numpy as np

from sojourn.core import images
from sojourn.core.arrays import Array, namespace
from sojourn.core.errors import InputError

MOST_FEATURES = 4096
"""Besides images. These go to dense layers, so more would be slow and would not learn."""
MOST_PIXELS = 2**16
"""Counting every channel of every image, once they are shrunk."""
MOST_GIVEN = 2**23
IMAGE_SIDE, COARSE_SIDE = 42, 16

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
        if self.pool:
            value = images.shrunk(images.channels_last(value, self.shape), self.pool)
        return value.reshape((*leading, self.size))

    def decode(self, flat: np.ndarray) -> np.ndarray:
        leading = flat.shape[:-1]
        if self.categories:
            flat = flat.reshape(*leading, -1, self.categories).argmax(-1) + self.start
        return flat.reshape(leading + self.shape).astype(self.dtype)[()]


@dataclass(frozen=True)
class Observations:
    """Fields laid side by side."""

    fields: tuple[Field, ...]

    @cached_property
    def size(self) -> int:
        return sum(field.size for field in self.fields)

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
        return dict(enumerate(columns)) if len(columns) == self.size else names

    def for_networks(self, image_side: int) -> "Observations":
        """With images marked, and shrunk to fit `image_side`. Only then is encoding lossy."""

        def marked(field: Field) -> Field:
            sizes = None if field.categories else images.picture(field.shape, field.dtype)
            if sizes is None:
                return field
            least = min(sizes[:2]) // images.SMALLEST_SIDE
            return replace(field, pool=min(images.pool_for(*sizes[:2], image_side), least))

        return Observations(tuple(map(marked, self.fields))).checked()

    def checked(self) -> "Observations":
        pixels = sum(field.size for field in self.fields if field.pool)
        given = sum(math.prod(field.shape) for field in self.fields)
        for count, limit, what, remedy in (
            (self.size - pixels, MOST_FEATURES, "numbers besides images", "Give fewer"),
            (pixels, MOST_PIXELS, "pixel values", "Lower --image-size"),
            (given, MOST_GIVEN, "values as they are given", "Give smaller images"),
        ):
            if count > limit:
                raise InputError(
                    f"Observations {self} come to {count:,} {what}, and the limit is {limit:,}. "
                    f"{remedy}, or leave some fields out. For stacked frames, use --history."
                )
        return self

    def encode(self, observation: Any) -> np.ndarray:
        """One observation, or a batch, as `(..., size)`. Always a copy."""
        parts = [field.encode(field.pick(observation)) for field in self.fields]
        return np.concatenate(parts, axis=-1, dtype=np.float64)

    def split(self, flat: np.ndarray) -> dict[Field, np.ndarray]:
        return {field: field.decode(flat[..., span]) for field, span in self.slices.items()}

    def decode(self, flat: np.ndarray) -> Any:
        """The observation as the environment gave it."""
        return nest({field.path: value for field, value in self.split(flat).items()})

    def recoded(self, flat: np.ndarray, theirs: "Observations") -> np.ndarray:
        """What `theirs` encoded, as this encodes it. Fields may lie in another order."""
        return flat if theirs == self else self.encode(theirs.decode(flat))

    def shown(self, flat: np.ndarray) -> Any:
        """As `decode`, but images stay at the size to which they were shrunk, channels last."""
        fields = (
            replace(field, shape=field.picture, pool=0) if field.pool else field
            for field in self.fields
        )
        return Observations(tuple(fields)).decode(flat)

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
        return namespace(flat).concatenate(parts, axis=-1)

    def coarse(self, flat: Array) -> Array:
        """With images at a low resolution, for comparing observations with one another."""

        def glance(field: Field, image: Array) -> Array:
            small = images.shrunk(image, images.pool_for(*field.picture[:2], COARSE_SIDE))
            return small.reshape(*image.shape[:-3], -1)

        return self.through(flat, glance)

    def __str__(self) -> str:
        return ", ".join(f"{field.name} {field.shape}".strip() for field in self.fields)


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
