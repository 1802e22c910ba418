"""Aliases of the image and text encoders under their earlier, SigLIP-only names."""

from memefuse.features.image_encoder import ImageEncoder
from memefuse.features.text_tower import TextTower

SiglipImage, SiglipText = ImageEncoder, TextTower
