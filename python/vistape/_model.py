"""Trained models, on images as OpenCV and Pillow give them."""

from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _core
from ._files import Floats, Path


@runtime_checkable
class PillowImage(Protocol):
    @property
    def mode(self) -> str: ...
    def convert(self, mode: str, /) -> Any: ...


Image: TypeAlias = ArrayLike | PillowImage


def _rgb(image: Image, bgr: bool) -> NDArray[Any]:
    if image is None:
        raise _core.Error("predict: an image is None, as cv2.imread gives for a file that it cannot read")
    if isinstance(image, PillowImage):
        is_deep = image.mode.startswith(("I", "F"))
        image, bgr = image if is_deep else image.convert("RGB"), False
    pixels = np.asarray(image)
    if pixels.ndim not in (2, 3) or pixels.size == 0 or np.atleast_3d(pixels).shape[2] > 4:
        raise _core.Error(f"predict: an image must be [H, W] or [H, W, 1 to 4 channels], got {list(pixels.shape)}")
    pixels = np.atleast_3d(pixels)
    if pixels.shape[2] < 3:
        pixels = pixels[..., :1].repeat(3, 2)
    pixels = pixels[..., 2::-1] if bgr else pixels[..., :3]
    if pixels.dtype == np.uint8:
        return np.ascontiguousarray(pixels)
    if pixels.dtype.name == "uint16":
        return np.ascontiguousarray(pixels, np.float32) / np.float32(65535)
    if pixels.dtype.kind != "f":
        raise _core.Error(f"predict: an image must be uint8, uint16, or floats from 0 to 1, got {pixels.dtype}")
    return np.ascontiguousarray(pixels, np.float32)


class Model:
    """What load() returns. Several threads may predict at once."""

    def __init__(self, predictor: _core.Predictor) -> None:
        self._predictor = predictor
        self.name = predictor.name
        self.task = predictor.task
        self.device = predictor.device
        self.labels = predictor.labels

    def __repr__(self) -> str:
        return f"<vistape.Model {self.name} on {self.device}>"

    def predict(self, first: Image, second: Image | None = None, *, bgr: bool = False, offset: float = 0,
                unchecked: bool = False) -> Floats:
        """Flow [H, W, 2] or disparity [H, W] from two images, or a classifier's logits from one.

        Arrays are RGB, or with `bgr`, in OpenCV's order. Grey is repeated, and alpha is dropped.
        Stereo views that are swapped, unrelated or not rectified are refused, unless `unchecked`. `offset` is the right
        camera's cx less the left one's, and lets disparity be as low as -offset.
        """
        return self._run(first, second, bgr, offset, unchecked, False)[0]

    def estimate(self, first: Image, second: Image, *, bgr: bool = False, offset: float = 0,
                 unchecked: bool = False) -> tuple[Floats, Floats]:
        """What predict() gives, and the chance [H, W] that each pixel is about right, in one pass."""
        result, confidence = self._run(first, second, bgr, offset, unchecked, True)
        if confidence is None:
            raise _core.Error("estimate: these weights give no confidence; cascades of revision 2 do")
        return result, confidence[0]

    def _run(self, first: Image, second: Image | None, bgr: bool, offset: float, unchecked: bool,
             gives_confidence: bool) -> tuple[Floats, Floats | None]:
        other = None if second is None else _rgb(second, bgr)
        (result,), confidence = self._predictor.predict(_rgb(first, bgr), other, offset, unchecked, gives_confidence)
        if second is None and not np.isfinite(result).all():  # A pair's is checked on the device.
            raise _core.Error("predict: the model's output is not finite")
        return result, confidence


def load(weights: Path, device: str = "auto", *, precision: str = "tf32", model: str = "", **options: float) -> Model:
    """A file or folder of weights, or a shipped model such as "flow" or "stereo".

    `model` names the network of a file that does not, and `options` replace the saved ones, as in max_disparity=192.
    """
    return Model(_core.load(weights, device, precision, model, options))
