"""The trainer decodes each kind of file to the pixels that Pillow gives."""

import io
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps

WIDTH, HEIGHT = 37, 22
ADAM7 = [(0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2)]
ADAM7 += [(0, 1, 1, 2)]
GREY, RGB, PALETTE, GREY_ALPHA, RGBA = 0, 2, 3, 4, 6


def noise(channels, depth=8):
    return np.random.default_rng(0).integers(0, 1 << depth, (HEIGHT, WIDTH, channels))


def saved(mode, kind, **options):
    """A file as Pillow writes it."""
    image = Image.fromarray(noise(4 if "A" in mode else 3).astype(np.uint8)).convert(mode)
    if options.get("save_all"):
        options["append_images"] = [image.rotate(180)]
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def saved_as_16_bits(kind):
    file = io.BytesIO()
    Image.fromarray(noise(1, 16)[..., 0].astype(np.uint16)).save(file, kind)
    return file.getvalue()


def orientation(value):
    exif = Image.Exif()
    exif[0x0112] = value
    return exif


def png(colour, depth=8, interlaced=False, **chunks):
    """A PNG of any type and depth, most of which Pillow cannot write."""
    samples = noise({RGB: 3, GREY_ALPHA: 2, RGBA: 4}.get(colour, 1), depth)
    samples[0, 0] = 1
    rows = b""
    for left, top, across, down in ADAM7 if interlaced else [(0, 0, 1, 1)]:
        for row in samples[top::down, left::across]:
            bits = row.reshape(-1, 1) >> np.arange(depth)[::-1] & 1
            rows += b"\0" + np.packbits(bits).tobytes()
    parts = {"IHDR": struct.pack(">IIBBBBB", WIDTH, HEIGHT, depth, colour, 0, 0, interlaced)}
    if colour == PALETTE:
        parts["PLTE"] = noise(3).astype(np.uint8).tobytes()[: 3 << depth]
    parts |= chunks | {"IDAT": zlib.compress(rows), "IEND": b""}
    file = b"\x89PNG\r\n\x1a\n"
    for name, data in parts.items():
        body = name.encode() + data
        file += struct.pack(">I", len(data)) + body + struct.pack(">I", zlib.crc32(body))
    return file


def bmp(bits, masks=(), header=40, top_down=False):
    """A BMP of random bytes. The masks of its channels end with that of alpha."""
    palette = noise(4).astype(np.uint8).tobytes()[: 4 << bits] if bits <= 8 else b""
    height = -HEIGHT if top_down else HEIGHT
    info = struct.pack("<IiiHHI20x", header, WIDTH, height, 1, bits, 3 if masks else 0)
    info = (info + struct.pack(f"<{len(masks)}I", *masks)).ljust(header, b"\0") + palette
    pixels = noise(4).astype(np.uint8).tobytes()[: (WIDTH * bits + 31) // 32 * 4 * HEIGHT]
    start = 14 + len(info)
    return b"BM" + struct.pack("<I4xI", start + len(pixels), start) + info + pixels


def cmyk_jpeg(marker=b"Adobe", transform=0):
    file = bytearray(saved("CMYK", "JPEG"))
    at = file.index(b"Adobe")
    file[at : at + 5], file[at + 11] = marker, transform
    return bytes(file)


LINEAR = struct.pack(">I", 100000)
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
PRIMARIES = struct.pack(">8I", 31270, 32900, 70800, 29200, 17000, 79700, 13100, 4600)

AS_PILLOW = {
    **{f"grey {depth}.png": png(GREY, depth) for depth in (1, 2, 4, 8)},
    **{f"palette {depth}.png": png(PALETTE, depth) for depth in (1, 2, 4, 8)},
    **{f"rgb {depth}.png": png(RGB, depth) for depth in (8, 16)},
    **{f"interlaced rgb {depth}.png": png(RGB, depth, True) for depth in (8, 16)},
    "interlaced grey 2.png": png(GREY, 2, True),
    "interlaced palette 4.png": png(PALETTE, 4, True),
    **{f"gAMA type {kind}.png": png(kind, gAMA=LINEAR) for kind in (GREY, RGB, PALETTE)},
    "gAMA 16.png": png(RGB, 16, gAMA=LINEAR),
    "cHRM.png": png(RGB, cHRM=PRIMARIES, gAMA=struct.pack(">I", 55556)),
    "sRGB.png": png(RGB, sRGB=b"\0"),
    "iCCP.png": png(RGB, iCCP=b"name\0\0" + zlib.compress(PROFILE)),
    "faulty iCCP.png": png(RGB, iCCP=b"name\0\0" + zlib.compress(b"no profile")),
    "sBIT.png": png(RGB, sBIT=b"\5\6\5"),
    "sBIT 16.png": png(RGB, 16, sBIT=b"\14\14\14"),
    "bKGD.png": png(RGB, bKGD=bytes(6)),
    "eXIf.png": saved("RGB", "PNG", exif=orientation(6)),
    "animated.png": saved("RGB", "PNG", save_all=True),
    "animated after a still.png": saved("RGB", "PNG", save_all=True, default_image=True),
    "no IEND.png": png(RGB)[:-12],
    **{
        f"subsampled {ratio}.jpg": saved("RGB", "JPEG", subsampling=ratio)
        for ratio in ("4:4:4", "4:2:2", "4:2:0")
    },
    "progressive.jpg": saved("RGB", "JPEG", progressive=True),
    "restarts.jpg": saved("RGB", "JPEG", restart_marker_rows=1),
    "many restarts.jpg": saved("RGB", "JPEG", subsampling="4:4:4", restart_marker_blocks=1),
    "padded marker.jpg": saved("RGB", "JPEG")[:-1] + b"\xff\xd9",
    **{
        f"quality {quality}.jpg": saved("RGB", "JPEG", quality=quality, optimize=True)
        for quality in (1, 100)
    },
    "grey.jpg": saved("L", "JPEG"),
    "rgb.jpg": saved("RGB", "JPEG", keep_rgb=True),
    "profile.jpg": saved("RGB", "JPEG", icc_profile=PROFILE),
    "upright.jpg": saved("RGB", "JPEG", exif=orientation(1)),
    "two pictures.jpg": saved("RGB", "MPO", save_all=True),
    "cmyk.jpg": cmyk_jpeg(),
    "ycck.jpg": cmyk_jpeg(transform=2),
    "unmarked cmyk.jpg": cmyk_jpeg(marker=b"Other"),
    **{f"mode {mode}.bmp": saved(mode, "BMP") for mode in ("1", "L", "P", "RGB", "RGBA")},
    **{f"{bits} bits.bmp": bmp(bits) for bits in (1, 4, 8, 24, 32)},
    "version 5.bmp": bmp(24, header=124),
    "version 5 palette.bmp": bmp(8, header=124),
    "version 5 padded.bmp": bmp(32, header=124),
    "top down.bmp": bmp(24, top_down=True),
    "masks.bmp": bmp(32, (0xFF0000, 0xFF00, 0xFF)),
    "555.bmp": bmp(16),
    "565.bmp": bmp(16, (0xF800, 0x7E0, 0x1F)),
    **{f"mode {mode}.gif": saved(mode, "GIF", interlace=False) for mode in ("1", "L", "P")},
    "interlaced.gif": saved("P", "GIF", interlace=True),
    "animated.gif": saved("P", "GIF", save_all=True),
    "lossy.webp": saved("RGB", "WEBP"),
    "lossless.webp": saved("RGB", "WEBP", lossless=True),
    "metadata.webp": saved("RGB", "WEBP", exif=orientation(6), icc_profile=PROFILE),
    **{f"mode {mode}.tif": saved(mode, "TIFF") for mode in ("1", "L", "P", "RGB", "CMYK")},
    **{
        f"{kind}.tif": saved("RGB", "TIFF", compression=kind)
        for kind in ("tiff_lzw", "tiff_adobe_deflate", "packbits", "jpeg")
    },
    "fax.tif": saved("1", "TIFF", compression="group4"),
    "pages.tif": saved("RGB", "TIFF", save_all=True),
    **{f"turned {n}.tif": saved("RGB", "TIFF", exif=orientation(n)) for n in (2, 3, 6, 7)},
}

AS_THE_MANUAL_SAYS = {
    **{f"turned {n}.jpg": saved("RGB", "JPEG", exif=orientation(n)) for n in range(2, 9)},
    **{f"alpha {depth}.png": png(RGBA, depth) for depth in (8, 16)},
    **{f"grey alpha {depth}.png": png(GREY_ALPHA, depth) for depth in (8, 16)},
    "alpha gAMA bKGD.png": png(RGBA, gAMA=LINEAR, bKGD=bytes(6)),
    "tRNS palette.png": png(PALETTE, tRNS=bytes(range(200))),
    "tRNS grey.png": png(GREY, tRNS=b"\0\1"),
    "tRNS rgb.png": png(RGB, tRNS=b"\0\1" * 3),
    "grey 16.png": png(GREY, 16),
    "alpha.bmp": bmp(32, (0xFF0000, 0xFF00, 0xFF, 0xFF000000), header=124),
    "transparent.gif": saved("P", "GIF", transparency=100),
    "alpha.tif": saved("RGBA", "TIFF"),
    "grey 16.tif": saved_as_16_bits("TIFF"),
    "alpha.webp": saved("RGBA", "WEBP"),
    "lossless alpha.webp": saved("RGBA", "WEBP", lossless=True),
}


def as_pillow(path):
    return Image.open(path).convert("RGB")


def as_the_manual_says(path):
    image = Image.open(path)
    if image.format in ("JPEG", "MPO"):
        image = ImageOps.exif_transpose(image)
    if image.mode == "I;16":
        image = Image.fromarray((np.array(image) >> 8).astype(np.uint8))
    white = Image.new("RGBA", image.size, "white")
    return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")


@pytest.mark.parametrize(
    ("files", "reference"),
    [(AS_PILLOW, as_pillow), (AS_PILLOW | AS_THE_MANUAL_SAYS, as_the_manual_says)],
    ids=["as Pillow", "as the manual says"],
)
def test_each_kind_of_file_gives_the_same_pixels(shell, files, reference):
    for name, content in files.items():
        Path(name).write_bytes(content)
    assert shell.run("decode_image *").out == ""
    wrong = {}
    for name in files:
        ours, theirs = np.array(Image.open(f"{name}.ppm"), int), np.array(reference(name), int)
        assert ours.shape == theirs.shape, name
        # Pillow rounds down when it widens five or six bits to eight, and libtiff for CMYK.
        if (error := int(abs(ours - theirs).max())) > (
            name in ("555.bmp", "565.bmp", "mode CMYK.tif")
        ):
            wrong[name] = error
    assert wrong == {}


def test_pixels_that_may_surprise_are_named_once(shell):
    for name in "ab":
        Path("data", name).mkdir(parents=True)
        for i in range(4):
            Image.fromarray(noise(1, 12)[..., 0].astype(np.uint16)).save(f"data/{name}/deep{i}.png")
    Path("data/a/turned.jpg").write_bytes(AS_THE_MANUAL_SAYS["turned 6.jpg"])
    Path("data/b/alpha.png").write_bytes(AS_THE_MANUAL_SAYS["alpha 8.png"])
    done = shell.train("--model mlp --image-size 8 --data data --epochs 2 --cache 0", 2)
    for phrase in (
        "use only their low 12 bits",
        "turned.jpg are turned",
        "alpha.png becomes white",
    ):
        assert done.err.count(phrase) == 1, done.err

    # One dark picture among others that use the full range is only a dark picture.
    Path("data/a/turned.jpg").unlink()
    for i in range(1, 4):
        Path(f"data/a/deep{i}.png").write_bytes(png(GREY, 16))
    assert shell.train("--predict data/a").err.count("warning") == 0
