"""Write one small pattern into images/ as Pillow, OpenCV, ImageMagick, tiffcp and ffmpeg save it.

A name's first word says what the file should read as; tests/codecs_test.cpp has the same pattern.
"""

import subprocess
import tempfile
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

OUT = Path(__file__).resolve().parent / "images"
y, x, c = np.ogrid[:17, :19, :3]
deep = (1500 * y + 1100 * x + 9000 * c + 7).astype(np.uint16)
rgb = (deep >> 8).astype(np.uint8)
alpha = np.broadcast_to(x % 3 * 127.5, (17, 19, 1)).astype(np.uint8)
colour, grey, clear = Image.fromarray(rgb), Image.fromarray(rgb[..., 0]), Image.fromarray(np.dstack([rgb, alpha]))

colour.save(OUT / "rgb-pillow.bmp")
grey.save(OUT / "grey-pillow.bmp")
colour.save(OUT / "rgb-pillow-packbits.tif", compression="packbits")
colour.convert("CMYK").save(OUT / "rgb-pillow-cmyk.tif", compression="tiff_adobe_deflate")
colour.convert("RGBX").save(OUT / "rgb-pillow-padded.tif", compression="tiff_lzw")
colour.save(OUT / "lossy-pillow-jpeg.tif", compression="jpeg", quality=95)
grey.convert("P").save(OUT / "grey-pillow-palette.tif")
clear.save(OUT / "clear-pillow.tif", compression="tiff_lzw")
Image.fromarray(deep[..., 0] / np.float32(65535)).save(OUT / "deepgrey-pillow-float.tif")
colour.save(OUT / "lossy-pillow.webp", quality=95)
clear.save(OUT / "clear-pillow.webp", lossless=True)
colour.convert("CMYK").save(OUT / "lossy-pillow-cmyk.jpg", quality=95)
colour.save(OUT / "lossy-pillow-progressive.jpg", quality=95, progressive=True)
turn = Image.Exif()
turn[0x0112] = 6
colour.rotate(90, expand=True).save(OUT / "rgb-pillow-turned.webp", lossless=True, exif=turn)
colour.save(OUT / "refused-animation.webp", save_all=True, append_images=[grey.convert("RGB")])

cv2.imwrite(str(OUT / "deep-opencv.tif"), deep[..., ::-1])
cv2.imwrite(str(OUT / "deepgrey-opencv.tif"), deep[..., 0])
cv2.imwrite(str(OUT / "rgb-opencv.webp"), rgb[..., ::-1])
cv2.imwrite(str(OUT / "refused-signed.tif"), deep[..., 0].astype(np.int16))

COMMANDS = """
convert deep.png -define tiff:tile-geometry=16x16 -compress zip $OUT/deep-magick-tiles.tif
convert deep.png -interlace plane -define tiff:endian=msb -define tiff:rows-per-strip=5 $OUT/deep-magick-planes.tif
convert deep.png -rotate -90 -orient right-top TIFF64:$OUT/deep-magick-turned.tif
convert grey.png -negate -define quantum:polarity=min-is-white $OUT/deepgrey-magick-inverted.tif
convert rgb.png -rotate 180 -orient bottom-right -colorspace cmyk $OUT/lossy-magick-turned.tif
convert clear.png -define tiff:alpha=associated $OUT/clear-magick-premultiplied.tif
convert clear.png $OUT/clear-magick.bmp
convert $OUT/grey-pillow.bmp -type palette -compress rle $OUT/grey-magick-runs.bmp
tiffcp -p separate -t -w 16 -l 16 -c lzw:2 $OUT/rgb-pillow-packbits.tif $OUT/rgb-tiffcp-tiled-planes.tif
ffmpeg -v error -y -i deep.png $OUT/deep-ffmpeg.tif
ffmpeg -v error -y -i rgb.png -pix_fmt bgra $OUT/rgb-ffmpeg.bmp
"""
with tempfile.TemporaryDirectory() as work:
    cv2.imwrite(f"{work}/deep.png", deep[..., ::-1])
    cv2.imwrite(f"{work}/grey.png", deep[..., 0])
    colour.save(f"{work}/rgb.png")
    clear.save(f"{work}/clear.png")
    subprocess.run(["sh", "-ec", f"OUT='{OUT}'{COMMANDS}"], cwd=work, check=True)
