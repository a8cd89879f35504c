"""pillow: its allocator's settings, noise from C's generator, text, and a saved image."""

from PIL import Image, ImageDraw

from probe import rank, report

CHANGES = [{"env": {"PILLOW_BLOCK_SIZE": "2m", "PILLOW_BLOCKS_MAX": "5"}}]

image = Image.effect_noise((16, 16), 50)
report(noise=image.tobytes()[:8], block=Image.core.get_block_size(), blocks=Image.core.get_blocks_max())
ImageDraw.Draw(image).text((0, 0), str(rank))
image.save(f"{rank}.png")
