"""A publisher's service and its readers' devices, over secagg's HTTP service: docs/deploying.md."""

from fedrec.deployment.clock import Clock
from fedrec.deployment.device import Device

__all__ = ["Clock", "Device"]
