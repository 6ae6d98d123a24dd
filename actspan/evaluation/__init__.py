"""Detections and their scores."""
