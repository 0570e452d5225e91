"""Reading images, preprocessing and augmentation layers, and pretrained networks."""

from netling.images.augmentation import (
    RandomBrightness,
    RandomContrast,
    RandomCrop,
    RandomFlip,
    RandomRotation,
    RandomTranslation,
    RandomZoom,
)
from netling.images.dinov2 import dinov2_small
from netling.images.layers import CenterCrop, ChannelsLast, Resizing
from netling.images.reading import Images, load, read
from netling.images.resnet import resnet18

__all__ = [
    "CenterCrop",
    "ChannelsLast",
    "Images",
    "RandomBrightness",
    "RandomContrast",
    "RandomCrop",
    "RandomFlip",
    "RandomRotation",
    "RandomTranslation",
    "RandomZoom",
    "Resizing",
    "dinov2_small",
    "load",
    "read",
    "resnet18",
]
