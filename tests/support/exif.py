"""EXIF tag numbers, and an EXIF block like a drone's."""

from PIL import Image

MAKE = 271
ORIENTATION = 274
EXIF_IFD = 34665
GPS_IFD = 34853
DATE_TIME_ORIGINAL = 36867
MAKER_NOTE = 37500
GPS = {1: "N", 2: (48.0, 8.0, 12.5), 6: 512.25}


def build_drone_exif(orientation=1):
    exif = Image.Exif()
    exif.update({ORIENTATION: orientation, MAKE: "DJI", GPS_IFD: GPS})
    exif[EXIF_IFD] = {DATE_TIME_ORIGINAL: "2021:05:04 10:00:00", MAKER_NOTE: b"maker's own"}
    return exif.tobytes()
