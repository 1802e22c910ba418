"""The names under which the two encoders were released, when they took only SigLIP."""

from memefuse.features.image_encoder import ImageEncoder
from memefuse.features.text_tower import TextTower

SiglipImage, SiglipText = ImageEncoder, TextTower
