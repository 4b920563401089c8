"""Builds the ONNX graphs of a device model from trained or pretrained weights."""
