"""Pictures of the kinds that a plain reading gets wrong."""

import io
import struct
from itertools import product

import numpy as np
from PIL import Image, ImageCms, ImageDraw, ImageFont, PngImagePlugin

from helpers import picture

SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
# What a file with this profile calls red is blue.
SWAPPED = SRGB.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")


def encode(image, format="PNG", **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def write(image, words="MONDAY AGAIN", fill="white", at=(40, 80), size=40, **style):
    ImageDraw.Draw(image).text(at, words, fill, ImageFont.load_default(size), **style)
    return image


def clear(size=(400, 200)):
    return Image.new("RGBA", size)


def animation(frames, format="GIF"):
    return encode(frames[0], format, save_all=True, append_images=frames[1:], lossless=True)


def timed(frames, milliseconds, format="GIF", loop=0):
    options = {"duration": milliseconds, "loop": loop, "lossless": True}
    return encode(frames[0], format, save_all=True, append_images=frames[1:], **options)


def photo(seed, size, tint=(60, 60, 60)):
    """A picture with no edges and no plain rows, unlike `picture`."""
    noise = np.random.default_rng(seed).integers(0, 100, (size[1] // 12, size[0] // 12, 3)) + tint
    return Image.fromarray(noise.astype(np.uint8)).resize(size, Image.Resampling.BICUBIC)


def fading_in(start=(0, 0, 0), levels=(0, 0.1, 0.5, 1)):
    whole = write(Image.new("RGB", (400, 200), "navy"))
    return [Image.blend(Image.new("RGB", whole.size, start), whole, level) for level in levels]


def with_history(image, pieces=1, length=3_000_000, **options):
    """A PNG with an editor's notes, which are compressed."""
    info = PngImagePlugin.PngInfo()
    for number in range(pieces):
        info.add_itxt(f"note {number}", "x" * length, zip=True)
    return encode(image, pnginfo=info, **options)


def heic(image, **options):
    from pillow_heif import from_pillow

    from_pillow(image).save(file := io.BytesIO(), quality=95, **options)
    return file.getvalue()


def screenshot(lines, width=540, spacing=130, size=22):
    image = Image.new("RGB", (width, spacing * (len(lines) + 1)), "white")
    for number, line in enumerate(lines):
        write(image, line, "black", (20, 60 + spacing * number), size)
    return image


def _profile(kind, space, connection, tag, content):
    header = struct.pack(">I4xI4s4s4s12x4s28x", 0, 0x2100000, kind, space, connection, b"acsp")
    d50 = struct.pack(">3I48x", 0xF6D6, 0x10000, 0xD32D)
    body = header + d50 + struct.pack(">I4sII", 1, tag, 144, len(content)) + content
    return len(body).to_bytes(4) + body[4:]


def press_profile():
    """CMYK inks that only darken. All of one ink is L* 50, which is sRGB's grey 119."""
    identity, ramp = struct.pack(">9I", *[0x10000, 0, 0, 0] * 2, 0x10000), bytes(range(256))
    corners = (bytes([255 >> sum(inks), 128, 128]) for inks in product((0, 1), repeat=4))
    table = b"mft1" + bytes([0, 0, 0, 0, 4, 3, 2, 0]) + identity + ramp * 4 + b"".join(corners)
    return _profile(b"prtr", b"CMYK", b"Lab ", b"A2B0", table + ramp * 3)


def linear_grey_profile():
    return _profile(b"mntr", b"GRAY", b"XYZ ", b"kTRC", b"curv" + bytes(8))


def revised_pictures():
    """One of each kind whose pixels differ from the plain reading, or that it refuses."""
    return {
        "words.png": encode(write(clear())),
        "fade.gif": animation(fading_in()),
        "profile.jpg": encode(picture(100), "JPEG", icc_profile=SWAPPED),
        "history.png": with_history(picture(101)),
        "phone.jpg": heic(picture(102)),
    }


def unrevised_pictures():
    """One like each of those, which is read as it always was."""
    return {
        "dark.png": encode(write(clear(), fill="black")),
        "steady.gif": encode(picture(105), "GIF"),
        "srgb.jpg": encode(picture(103), "JPEG", icc_profile=SRGB),
        "grey.png": encode(Image.new("RGB", (9, 9), "grey"), icc_profile=SWAPPED),
        "note.png": with_history(picture(104), length=1000),
        "tall.png": encode(screenshot(["one"] * 12)),
    }
