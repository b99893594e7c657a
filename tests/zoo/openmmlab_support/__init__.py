"""Builds the OpenMMLab cases. Its modules import mmdet, so they load only when a case is asked for."""
