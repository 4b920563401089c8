"""The gRPC and Connect service that distributes the device model and fits personal heads to profiles."""

from cloud_trainer.service.security import Security, ServiceError
from cloud_trainer.service.server import Server, serve

__all__ = ["Security", "Server", "ServiceError", "serve"]
