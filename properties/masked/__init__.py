"""The laws of any function of a padded batch. Importing `laws` registers them."""

from . import laws

__all__ = ["laws"]
