"""Looks inside images and proves them on a device."""
