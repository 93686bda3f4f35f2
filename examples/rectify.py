"""Calibrates two cameras from chessboard pairs, and rectifies pairs for vistape. It needs opencv-python.

python rectify.py 9x6 0.025 boards/left boards/right frames/left frames/right rectified

The board has 9x6 inner corners, 0.025 apart in the unit that depth is to have. Two folders' images pair up in the
order of their names. It writes rectified/left, rectified/right and rectified/calib.yml.
"""

import sys
from pathlib import Path

import cv2
import numpy as np

board, square = tuple(map(int, sys.argv[1].split("x"))), float(sys.argv[2])
boards, frames, out = sys.argv[3:5], sys.argv[5:7], Path(sys.argv[7])

corners: list[list[np.ndarray]] = []
for pair in zip(*(sorted(Path(folder).iterdir()) for folder in boards), strict=True):
    greys = [cv2.imread(str(file), cv2.IMREAD_GRAYSCALE) for file in pair]
    found = [cv2.findChessboardCorners(grey, board) for grey in greys]
    if all(is_whole for is_whole, _ in found):
        stop = (cv2.TERM_CRITERIA_EPS + cv2.TERM_CRITERIA_COUNT, 30, 0.01)
        corners.append([cv2.cornerSubPix(g, rough, (5, 5), (-1, -1), stop) for g, (_, rough) in zip(greys, found)])
if len(corners) < 5:
    sys.exit(f"only {len(corners)} pairs show the whole board in both views; take 10 or more")

size = greys[0].shape[::-1]
grid = np.array([(x * square, y * square, 0) for y in range(board[1]) for x in range(board[0])], np.float32)
points, views = [grid] * len(corners), list(zip(*corners))
(K1, D1), (K2, D2) = (cv2.calibrateCamera(points, view, size, None, None)[1:3] for view in views)
error, K1, D1, K2, D2, R, T = cv2.stereoCalibrate(points, *views, K1, D1, K2, D2, size)[:7]
R1, R2, P1, P2 = cv2.stereoRectify(K1, D1, K2, D2, size, R, T, alpha=0)[:4]
print(f"{len(corners)} pairs agree with the calibration to {error:.2f} pixels; over 1 means poor boards")

for side, folder, camera in zip(("left", "right"), frames, ((K1, D1, R1, P1), (K2, D2, R2, P2))):
    maps = cv2.initUndistortRectifyMap(*camera, size, cv2.CV_32FC1)
    (out / side).mkdir(parents=True)
    for file in Path(folder).iterdir():
        image = cv2.imread(str(file), cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH)
        if image is None or image.shape[1::-1] != size:
            sys.exit(f"{file} is no image of the boards' size, {size}")
        cv2.imwrite(str(out / side / f"{file.stem}.png"), cv2.remap(image, *maps, cv2.INTER_CUBIC))

calibration = cv2.FileStorage(str(out / "calib.yml"), cv2.FILE_STORAGE_WRITE)
for name, value in {"P1": P1, "P2": P2, "width": size[0], "height": size[1]}.items():
    calibration.write(name, value)
calibration.release()
