"""Optical flow as a picture that an image encoder can read."""

import cv2
import numpy as np

# This speed, in frames' widths a second, is fully saturated. It is fixed, so that speeds compare.
FULL_SPEED = 1.0
MIN_INTERVAL_SECONDS = 1 / 240


class FlowPainter:
    def __init__(self) -> None:
        self._dis = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)

    def paint(self, grey: np.ndarray, other_grey: np.ndarray, interval_seconds: float) -> np.ndarray:
        """[side, side, 3] uint8. Hue is direction, saturation the root of speed, and white is still.

        The interval is negative if the other frame is the earlier one.
        """
        shifts = self._dis.calc(grey, other_grey, None)  # type: ignore[call-overload]
        interval_seconds = np.copysign(max(abs(interval_seconds), MIN_INTERVAL_SECONDS), interval_seconds)
        velocity = shifts / np.float32(interval_seconds * grey.shape[1])
        speed, degrees = cv2.cartToPolar(velocity[..., 0], velocity[..., 1], angleInDegrees=True)
        saturation = np.sqrt(np.minimum(speed / FULL_SPEED, 1))
        colours = cv2.cvtColor(cv2.merge([degrees, saturation, np.ones_like(speed)]), cv2.COLOR_HSV2RGB)
        return (255 * colours).round().astype(np.uint8)
